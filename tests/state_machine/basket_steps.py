"""Steps that ask what goes with some products."""

import pandas as pd
from hypothesis.stateful import rule

from tests.state_machine.invariants import Invariants, assert_lacks
from tests.state_machine.shop import ITEMS


class BasketSteps(Invariants):
    @rule()
    def carts_and_their_items_pages(self):
        """One item of the carts is barred, besides those that are barred already."""
        carts = pd.DataFrame({"basket_id": list("aabb"), "item_id": ITEMS[:4]})
        barred = [*self.barred, ITEMS[0]]
        tables = {"items": self.shop.items(), "deny": pd.DataFrame({"item_id": barred})}

        _, added, _ = self.score({**tables, "for-baskets": carts})
        assert_lacks(added, barred)
        named = added.dropna(subset="because")
        assert len(named.merge(carts.rename(columns={"item_id": "because"}))) == len(named)

        command = ["similar", "--relation", "together"]
        _, pages, _ = self.score({**tables, "for-items": carts[["item_id"]]}, command=command)
        assert set(pages["item_id"]) == set(carts["item_id"])
        assert not pages["similar_item"].isin(barred).any()
