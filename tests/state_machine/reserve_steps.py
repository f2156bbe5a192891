"""A step in which the shop makes room for its launches."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.state_machine.invariants import Invariants, assert_lacks, shared


class ReserveSteps(Invariants):
    @precondition(lambda self: self.shop.launches)
    @rule(places=st.integers(1, 3))
    def room_for_launches(self, places):
        """The barred items meet the condition too, and must stay out."""
        wanted = ", ".join(f"'{item}'" for item in (*self.shop.launches, *self.barred))
        command = ["recommend", "--explain", "--reserve", f"{places}:item_id in ({wanted})"]
        result, lists, _ = self.score(self.scoring_tables(), command=command)
        assert result.status == 0, result.err
        assert_lacks(lists, self.barred)

        def launches_per_user(rows):
            return rows["item_id"].isin(self.shop.launches).groupby(rows["user_id"]).sum()

        assert launches_per_user(lists).equals(launches_per_user(self.lists).clip(lower=places))
        assert len(lists) == len(self.lists)
        assert shared(lists[~lists["item_id"].isin(self.shop.launches)], self.lists) == 1
