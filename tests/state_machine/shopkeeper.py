"""The shopkeeper, who runs the real commands and keeps a plain account of what should be true."""

import json
import tempfile
from pathlib import Path

import pandas as pd
from hypothesis.stateful import RuleBasedStateMachine

from tests.state_machine.shop import Shop

KEEP_VERSIONS = 3
_SETTINGS = ["epochs=2", "exposure_rank=8", "exposure_rounds=1", "shards=1", f"keep_versions={KEEP_VERSIONS}"]
_SIZES = {"lcrbm": ["hidden=8", "row_width=8"], "spectral": ["rank=8"]}


class Shopkeeper(RuleBasedStateMachine):
    """A version is known by the time in its name, which `forget` and a user's copy both leave as it is."""

    def __init__(self, cli, folder):
        super().__init__()
        self.cli, self.folder = cli, Path(tempfile.mkdtemp(dir=folder))
        self.model = self.folder / "model"
        self.shop = Shop()
        self.late_rows = None  # events that came after the last night
        self.barred = ()  # items
        self.served = []  # folders in `versions`: the served one last, and before each the one that it replaced
        self.shop_of = {}  # by version, the shop that it was trained on

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def saved(self, tables):
        """Returns the flags that give these tables. Each has a file of its own, since commands may overlap."""
        folder, flags = self.new_folder(), []
        for role, table in tables.items():
            table.to_csv(folder / f"{role}.csv", index=False)
            flags += [f"--{role}", folder / f"{role}.csv"]
        return flags

    def train(self, name="lcrbm", warm=False, tables=None, output=None):
        """Returns how the command ended, and the version that it made."""
        flags = [*self.saved(tables or self.shop.tables()), "--output", output or self.model]
        flags += [part for setting in [*_SETTINGS, *_SIZES[name]] for part in ("--set", setting)]
        if warm:
            flags.append("--warm-start")
        status_file = self.new_folder() / "status.json"
        result = self.cli.run("train", name, *flags, "--status-file", status_file)
        version = json.loads(status_file.read_text())["version"]
        return result, version and key_of(version)

    def scoring_tables(self):
        tables = {"items": self.shop.items()}
        if self.barred:
            tables["deny"] = pd.DataFrame({"item_id": self.barred})
        if self.late_rows is not None:
            tables["events"] = self.late_rows[~self.late_rows["user_id"].isin(self.shop.erased)]
        return tables

    def score(self, tables, model=None, command=("recommend", "--explain")):
        """Returns how the command ended, its rows, and the version that made them."""
        output = self.new_folder() / "scores"
        result = self.cli.run(*command, "--model", model or self.model, *self.saved(tables), "--output", output)
        if result.status:
            return result, None, None
        version = json.loads((output / "_summary.json").read_text())["version"]
        return result, pd.read_parquet(output), key_of(version)

    def forget(self, table):
        return self.cli.run("forget", "--model", self.model, *self.saved({"users": table}))

    def manifests(self):
        """Of the whole versions in the folder now, by their key."""
        files = sorted(self.model.glob("versions/*/manifest.json"))
        return {key_of(file.parent.name): json.loads(file.read_text()) for file in files}

    def now_serves(self, version):
        """Going back to a version withdraws those that came after it."""
        if version in self.served:
            del self.served[self.served.index(version) :]
        self.served.append(version)

    def place_of(self, version):
        (manifest,) = self.model.glob(f"versions/{version}*/manifest.json")
        return manifest.parent

    def serve_by_hand(self, version):
        self.cli("rollback", "--model", self.model, "--version", self.place_of(version).name)
        self.now_serves(version)

    def night_ended(self, result, version, shop):
        """A healthy night is served. One whose season differs from the served version's may have to be, by hand."""
        replaced = self.served[-1] if self.served else None
        is_new_season = replaced and self.shop_of[replaced].is_in_season != shop.is_in_season
        assert result.status == 0 or (result.status == 3 and is_new_season), result.err
        judged_against = self.manifests()[version]["gate"]["served"]
        assert (judged_against and key_of(judged_against)) == replaced
        self.shop_of[version] = shop
        if result.status:
            self.serve_by_hand(version)
        self.now_serves(version)


def key_of(name):
    """The time in a version's name, or the name that a user gave it."""
    return name.partition("-")[0]
