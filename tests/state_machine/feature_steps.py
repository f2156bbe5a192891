"""A step in which the shop tries its own features, on a copy of its model folder."""

import shutil

import pandas as pd
from hypothesis.stateful import rule

from tests.state_machine.invariants import Invariants, assert_lacks, shared
from tests.state_machine.shop import DAY, START

_YEAR_2200 = 7_258_118_400


class FeatureSteps(Invariants):
    @rule()
    def night_with_features(self):
        """Another system knows each day what users will take in the next five."""
        aside = self.new_folder() / "model"
        shutil.copytree(self.model, aside)
        coming = self.shop.events(days=self.shop.day + 5).drop_duplicates(["user_id", "item_id"])
        hints = coming[["user_id", "item_id"]].assign(timestamp=coming["timestamp"] - 5 * DAY, hint=1)
        result, version = self.train(warm=True, tables={**self.shop.tables(), "features": hints}, output=aside)
        assert result.status in (0, 3) and "pair feature hint: +" in result.out + result.err, result.err
        if result.status:  # a new season is held back
            (place,) = aside.glob(f"versions/{version}*")
            self.cli("rollback", "--model", aside, "--version", place.name)

        tables = self.scoring_tables()
        result, _, _ = self.score(tables, aside)
        assert result.status == 2 and '"hint"' in result.err
        _, lists, _ = self.score({**tables, "features": hints}, aside)
        assert_lacks(lists, self.barred)
        future = hints[hints["timestamp"] > START + (self.shop.day - 5) * DAY]
        later_rows = future.assign(timestamp=_YEAR_2200, hint=None)
        _, again, _ = self.score({**tables, "features": pd.concat([later_rows, hints])}, aside)
        assert shared(lists, again) == 1
