"""Steps in which the shop's data changes."""

from dataclasses import replace

import pandas as pd
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.state_machine.invariants import Invariants, assert_lacks, ndcg, shared
from tests.state_machine.shop import ITEMS, through_a_spreadsheet

MODELS = st.sampled_from(["lcrbm", "spectral"])


class DataSteps(Invariants):
    @precondition(lambda self: not self.shop.launches)
    @rule()
    def launch(self):
        self.shop = replace(self.shop, launches=("06000", "16001", "06002", "16003"))

    @rule()
    def late_rows_arrive(self):
        """One of them is of a product that no table describes."""
        today = self.shop.events(self.shop.day, days=1)
        self.late_rows = pd.concat([today, today.tail(1).assign(item_id="17777")])

    @rule(count=st.integers(2, 8))
    def stock_file(self, count):
        """The most listed of the old items have sold out, and one that is yet to come is barred too."""
        listings = self.lists["item_id"].value_counts().reindex(ITEMS, fill_value=0)
        self.barred = (*listings.nlargest(count).index, "18888")

    @precondition(lambda self: self.barred)
    @rule()
    def stock_file_of_catalogue_rows(self):
        """Users have a gender too, but a recall is for everyone."""
        recalled = self.shop.items().query("item_id in @self.barred")
        tables = {**self.scoring_tables(), "deny": recalled}
        self._refused_or_barred(tables, recalled["item_id"])

    @rule(role=st.sampled_from(["deny", "events", "items"]))
    def scoring_table_through_a_spreadsheet(self, role):
        self.late_rows_arrive()
        self.stock_file(8)
        tables = self.scoring_tables()
        tables[role] = through_a_spreadsheet(tables[role])
        lists = self._refused_or_barred(tables, self.barred)
        assert lists is None or shared(lists, self.lists) == 1

    def _refused_or_barred(self, tables, barred):
        result, lists, _ = self.score(tables)
        assert result.status in (0, 2), result.err
        if lists is not None:
            assert_lacks(lists, barred)
        return lists

    @rule(role=st.sampled_from(["events", "users", "items"]))
    def training_table_through_a_spreadsheet(self, role):
        tables = self.shop.tables()
        tables[role] = through_a_spreadsheet(tables[role])
        result, _ = self.train(tables=tables)
        assert result.status in (2, 3), result.out + result.err

    @rule(name=MODELS, change=st.sampled_from(["shuffled rows", "a copy of the last day", "one more item", "new ids"]))
    def change_that_says_nothing(self, name, change):
        """Both models are trained aside. A new item or id changes the random draws, so only the quality can stay."""
        tables = self.shop.tables()
        changed = _saying_nothing(change, tables, self.shop)
        lists = []
        for each in (tables, changed):
            aside = self.new_folder()
            result, _ = self.train(name, tables=each, output=aside)
            assert result.status == 0, result.err
            lists.append(self.score({}, aside)[1].replace("^id-", "", regex=True))
        if change in ("shuffled rows", "a copy of the last day"):
            assert shared(*lists) > 0.99
        assert ndcg(lists[1], self.shop) > 0.85 * ndcg(lists[0], self.shop)

    @rule()
    def product_pages(self):
        """A call with no rules comes first, and must leave nothing behind for the next."""
        tables = {role: table for role, table in self.scoring_tables().items() if role != "events"}
        _, free, _ = self.score({"items": tables["items"]}, command=["similar"])
        barred = [*self.barred, free["similar_item"].mode()[0]]
        _, pages, _ = self.score({**tables, "deny": pd.DataFrame({"item_id": barred})}, command=["similar"])
        assert not pages["similar_item"].isin(barred).any()


def _saying_nothing(change, tables, shop):
    if change == "shuffled rows":
        return {role: table.sample(frac=1, random_state=0) for role, table in tables.items()}
    if change == "a copy of the last day":
        return {**tables, "events": pd.concat([tables["events"], shop.events(shop.day - 1, days=1)])}
    if change == "one more item":
        return {**tables, "items": replace(shop, launches=(*shop.launches, "19999")).items()}
    return {role: table.replace(r"^(?=\d+$)", "id-", regex=True) for role, table in tables.items()}
