"""Steps in which the model folder changes."""

import shutil
from dataclasses import replace
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from tests.state_machine.data_steps import MODELS
from tests.state_machine.interruptions import killed_after, overtaken
from tests.state_machine.invariants import Invariants
from tests.state_machine.shop import through_a_spreadsheet
from tests.state_machine.shopkeeper import KEEP_VERSIONS

# Each holds the first night of `Shop()`, as the last release of that format trained it. Never regenerate one.
RELEASES = Path(__file__).parent / "releases"
# Before a training has made its version's folder, while it writes there, and once the gate has spoken.
MOMENTS = st.sampled_from(["2*", "parameters.npz", "manifest.json"])


class FolderSteps(Invariants):
    @initialize(release=st.sampled_from([*sorted(each.name for each in RELEASES.iterdir()), None]))
    def upgrade_or_start(self, release):
        if not release:
            self.night_ended(*self.train(), self.shop)
            return
        shutil.copytree(RELEASES / release, self.model)
        (version,) = self.manifests()
        self.shop_of[version] = self.shop
        self.now_serves(version)

    def _next_day(self):
        self.shop, self.late_rows = self.shop.tomorrow(), None

    @rule(name=MODELS, warm=st.booleans())
    def night(self, name, warm):
        before = self._unnamed_versions()
        self._next_day()
        result, version = self.train(name, warm)
        served = self.served[-1] if result.status else version
        beside = self._unnamed_versions() - {served}
        self.night_ended(result, version, self.shop)
        assert len(beside) == min(len({*before, version} - {served}), KEEP_VERSIONS)

    def _unnamed_versions(self):
        return {version for version in self.manifests() if not version.startswith("kept")}

    @precondition(lambda self: not self.shop.is_in_season)
    @rule()
    def change_of_season(self):
        """Once it is served, by hand if need be, it is no news at the end of its first week."""
        self.shop = replace(self.shop, season_from=self.shop.day)
        self.night("lcrbm", warm=True)
        self.shop = replace(self.shop, day=self.shop.day + 5)
        self.night("lcrbm", warm=True)

    @precondition(lambda self: len(self.served) > 1)
    @rule()
    def rollback(self):
        earlier = [version for version in self.served[:-1] if version in self.manifests()]
        result = self.cli.run("rollback", "--model", self.model)
        assert result.status == (0 if earlier else 2), result.err
        if earlier:
            self.now_serves(earlier[-1])

    @rule(and_serve=st.booleans())
    def keep_a_version_by_name(self, and_serve):
        name = f"kept{len(self.shop_of):03d}"
        shutil.copytree(self.place_of(self.served[-1]), self.model / "versions" / name)
        self.shop_of[name] = self.shop_of[self.served[-1]]
        if and_serve:
            self.serve_by_hand(name)

    def _leavers(self):
        """The first users left, one of whom has a leading zero. A manifest's example is usually among them."""
        return self.shop.users()[["user_id"]].head(2)

    def _erase(self, leavers):
        result = self.forget(leavers)
        assert result.status == 0, result.err
        self.shop = replace(self.shop, erased=self.shop.erased | set(leavers["user_id"]))

    @rule(obstacle=st.sampled_from([None, "a spreadsheet", "scores in the folder"]))
    def erase(self, obstacle):
        """With an obstacle it may refuse. But if it says that they are gone, they are."""
        leavers = given = self._leavers()
        if obstacle == "a spreadsheet":
            given = through_a_spreadsheet(leavers)
        elif obstacle:
            self.cli("recommend", "--model", self.model, "--output", self.model / "scores")
        result = self.forget(given)
        if obstacle and result.status == 2:
            shutil.rmtree(self.model / "scores", ignore_errors=True)
            result = self.forget(leavers)
        assert result.status == 0, result.err
        self.shop = replace(self.shop, erased=self.shop.erased | set(leavers["user_id"]))

    @rule(writes=st.integers(0, 8))
    def killed_night(self, writes):
        before = set(self.manifests())
        self._next_day()
        with killed_after(writes) as done:
            self.train(warm=True)
        for version, manifest in self.manifests().items():
            if version not in before and not manifest["held_back"] and any("/serving/" in path for path in done):
                self.shop_of[version] = self.shop
                self.now_serves(version)

    @rule(writes=st.integers(0, 12))
    def killed_erasure(self, writes):
        leavers = self._leavers()
        with killed_after(writes):
            self.forget(leavers)
        assert self.score({})[0].status == 0
        self._erase(leavers)

    @rule(moment=MOMENTS)
    def stale_night_that_ends_last(self, moment):
        with overtaken(moment, lambda: self.night("lcrbm", warm=True)):
            result, _ = self.train(warm=True)
        assert result.status == 3, result.out + result.err

    @rule(moment=MOMENTS)
    def erasure_during_a_night(self, moment):
        with overtaken(moment, lambda: self._erase(self._leavers())):
            result, _ = self.train(warm=True)
        assert result.status == 2, result.out + result.err
