"""What one check of the quality gate found."""

from dataclasses import dataclass

from sparkcf.core.setting_groups import GateSettings
from sparkcf.core.settings import declaration, declared
from sparkcf.store.manifest import CheckRecord, Manifest


@dataclass(frozen=True)
class Check:
    setting: str
    passed: bool | None  # None if it cannot apply
    finding: str  # both figures, or why it cannot apply
    lacks_data: bool = False  # it cannot apply for want of rows, and not by anyone's choice
    limit: float | None = None  # of a setting that is on auto

    def record(self) -> CheckRecord:
        return CheckRecord(setting=self.setting, passed=self.passed, finding=self.finding)

    def objection(self, settings: GateSettings) -> str:
        return f"{self.finding}, past {self.setting} ({self.limit or getattr(settings, self.setting):g})"

    def strictly(self, served: Manifest | None, settings: GateSettings) -> "Check":
        """Returns the check as failed if the served version passed it, and today's data does not allow it."""
        record = served.get("gate") if served else None
        earlier = record["checks"] if record else []
        could_apply = {each["passed"] for each in earlier if each["setting"] == self.setting} == {True}
        if self.lacks_data and could_apply and not is_off(self.setting, settings):
            return Check(self.setting, False, f"{self.finding}, so a check that the served version passed is lost")
        return self


def lacking(setting: str, reason: str) -> Check:
    """Returns a check that cannot apply for want of rows."""
    return Check(setting, None, reason, lacks_data=True)


def is_off(setting: str, settings: GateSettings) -> bool:
    """Returns whether the setting is so high that its checks are meant to pass whatever they find."""
    return getattr(settings, setting) >= min(declaration(declared(GateSettings)[setting]).high, 100)
