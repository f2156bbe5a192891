"""What must hold after every step. A new feature adds its own here."""

import numpy as np
import pandas as pd
from hypothesis.stateful import invariant

from tests.state_machine.shop import COLLECTION, ITEMS, USERS
from tests.state_machine.shopkeeper import Shopkeeper, key_of


class Invariants(Shopkeeper):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.earlier_lists = {}  # by all that they should depend on
        self._scored = None

    @property
    def lists(self):
        """Tonight's. They are made again only once the folder or the scoring job's tables have changed."""
        state = sorted(self.model.rglob("*.json")), self._scoring_input()
        if not self._scored or self._scored[0] != state:
            result, lists, version = self.score(self.scoring_tables())
            assert result.status == 0, result.err
            self._scored = state, lists, version
        return self._scored[1]

    def _scoring_input(self):
        return tuple(table.to_csv() for table in self.scoring_tables().values())

    @invariant()
    def what_a_rule_bars_is_in_no_list_and_no_reason(self):
        assert_lacks(self.lists, self.barred)

    @invariant()
    def whom_forget_was_given_is_in_no_list_and_no_byte_of_the_folder(self):
        assert set(self.lists["user_id"]) == set(USERS) - self.shop.erased
        for file in filter(lambda path: path.is_file(), self.model.rglob("*")):
            content = file.read_bytes()
            if content.startswith(b"PAR1"):
                content += pd.read_parquet(file).to_csv().encode()
            assert not [user for user in self.shop.erased if user.lstrip("0").encode() in content], file

    @invariant()
    def the_served_version_is_the_one_that_the_serving_log_implies(self):
        assert len(self.lists)
        assert self._scored[2] == key_of(self.manifests()[self.served[-1]]["version"])

    @invariant()
    def what_is_served_was_judged(self):
        """Its lists do about as well in the next days as its validation said, unless the shop has changed since."""
        trained_on = self.shop_of[self.served[-1]]
        if self.late_rows is None and not self.barred and not trained_on.is_in_season:
            promised = self.manifests()[self.served[-1]]["validation_ndcg"]
            assert ndcg(self.lists, trained_on) > 0.75 * promised

    @invariant()
    def an_item_with_no_history_has_no_advantage(self):
        first = self.lists.query("rank == 1")["item_id"]
        assert (~first.isin([*ITEMS, *COLLECTION])).mean() <= 0.15

    @invariant()
    def a_calls_result_does_not_depend_on_earlier_calls(self):
        assert len(self.lists)
        earlier = self.earlier_lists.setdefault((self._scored[2], self._scoring_input()), self.lists)
        assert shared(self.lists, earlier) == 1


def assert_lacks(rows, items):
    """In any spelling, and in any column that names an item."""
    barred = {item.lstrip("0") for item in items}
    for column in ("item_id", "because"):
        assert not barred & set(rows[column].dropna().str.lstrip("0")), column


def shared(lists, others):
    """The share of the rows of `lists` whose user has that item in `others` too."""
    return len(lists.merge(others, on=["user_id", "item_id"])) / len(lists)


def ndcg(lists, shop):
    """Of the items that the shop's users first met in its next five days."""
    pair = ["user_id", "item_id"]
    firsts = shop.events(days=shop.day + 5).drop_duplicates(pair)
    future = firsts.drop(shop.events().index, errors="ignore")
    future = future[future["user_id"].isin(lists["user_id"])]
    hits = lists.merge(future, on=pair)
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits["user_id"]).sum()
    ideals = future.groupby("user_id").size().map(lambda count: (1 / np.log2(np.arange(min(count, 10)) + 2)).sum())
    return (gains / ideals).fillna(0).mean()
