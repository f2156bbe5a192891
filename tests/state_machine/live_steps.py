"""A step in which the shop bundles the served version, and asks it for lists one at a time."""

import pytest
from hypothesis.stateful import rule

import sparkcf
from tests.state_machine.invariants import Invariants
from tests.state_machine.shopkeeper import key_of

_NEAR = {"rel": 1e-4, "abs": 1e-6}


class LiveSteps(Invariants):
    @rule()
    def live_lists(self):
        """The late rows come with each request, and whom `forget` was given is a visitor."""
        tables = self.scoring_tables()
        late = tables.pop("events", self.shop.events(days=0))
        bundle = self.new_folder() / "bundle"
        self.cli("bundle", "--model", self.model, *self.saved(tables), "--output", bundle)
        recommender = sparkcf.Recommender(bundle)
        assert key_of(recommender.version) == key_of(self.manifests()[self.served[-1]]["version"])

        # A batch job would keep an unknown item in the history, where a live request passes over it.
        known = late[late["item_id"].isin(tables["items"]["item_id"])]
        lists = self.score({**tables, "events": known})[1] if len(late) else self.lists
        late = late.rename(columns={"item_id": "item"})
        for user, batch in lists.sort_values("rank").groupby("user_id"):
            events = late[late["user_id"] == user].drop(columns="user_id").to_dict("records")
            live = recommender.recommend(user, events, top_k=2 * len(batch))  # more, for a near tie at the last place
            scores = {row["item"]: row["score"] for row in live}
            expected = pytest.approx(batch["score"].tolist(), **_NEAR)
            assert list(scores.values())[: len(batch)] == expected, user
            assert [scores.get(item) for item in batch["item_id"]] == expected, user
        for user in self.shop.erased:
            assert recommender.recommend(user) == recommender.recommend()
