"""Steps in which the shop asks for lists by value."""

from hypothesis.stateful import rule

from tests.state_machine.invariants import Invariants, assert_lacks
from tests.support import QUICK

_BY_VALUE = ("recommend", "--explain", "--rank-by", "value")


class ValueSteps(Invariants):
    @rule()
    def lists_by_value(self):
        """The served model knows no values, so one is trained aside. Tonight's late rows have none."""
        result, _, _ = self.score(self.scoring_tables(), command=_BY_VALUE)
        assert result.status == 2 and "--value-col" in result.err

        tables = self.shop.tables()
        tables["events"] = tables["events"].assign(spend=_prices(tables["events"]).map("${:.2f}".format))
        aside = self.new_folder()
        self.cli("train", "spectral", *self.saved(tables), "--value-col", "spend", "--output", aside, *QUICK)
        _, plain, _ = self.score(self.scoring_tables(), aside)
        _, by_value, _ = self.score(self.scoring_tables(), aside, _BY_VALUE)
        assert_lacks(by_value, self.barred)
        assert by_value["user_id"].value_counts().to_dict() == plain["user_id"].value_counts().to_dict()
        assert _prices(by_value).mean() > _prices(plain).mean()


def _prices(rows):
    return 2.0 ** (rows["item_id"].astype(int) % 7)
