"""What must hold of the morning reports."""

import json

from hypothesis.stateful import invariant

from sparkcf.io.times import date_in_words
from tests.state_machine.invariants import Invariants
from tests.state_machine.shop import DAY, START
from tests.state_machine.shopkeeper import key_of


class Mornings(Invariants):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.reports = {}  # every record that was ever seen, by its file

    @invariant()
    def each_morning_report_is_about_the_version_that_was_replaced(self):
        """No step rewrites or drops one, and none measures a version on a day that it was trained on."""
        reports = {file: json.loads(file.read_text()) for file in self.model.glob("_nights/*.json")}
        assert {file: reports.get(file) for file in self.reports} == self.reports
        self.reports = reports
        manifests = self.manifests()
        for night in reports.values():
            assert night["not_measured"] != "measuring failed"
            if manifest := manifests.get(key_of(night["version"])):
                assert night["previous"] == manifest["gate"]["served"]
                assert night["held_back"] == bool(manifest["held_back"])
            before = self.shop_of[key_of(night["previous"])]
            after = self.shop_of.get(key_of(night["version"]))
            if after and after.day > before.day and after.is_in_season == before.is_in_season:
                assert night["first_row"] >= date_in_words(START + before.day * DAY)
                assert night["last_row"] < date_in_words(START + after.day * DAY)
