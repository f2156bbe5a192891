"""The morning reports of a model folder: a small record for each night, which outlives that night's version."""

import json
import re
from dataclasses import asdict, dataclass, fields
from typing import get_type_hints

from sparkcf.backends.files import Location

NIGHTS_KEPT = 90
_RECORD_NAME = re.compile(r"\d{8}T\d{9}-[0-9a-f]{6}\.json$")


@dataclass(frozen=True)
class Night:
    """What one training found. It names no user, so `forget` leaves it alone. A new field needs a default."""

    version: str  # the one that was trained
    trained: str
    held_back: bool
    previous: str  # the version that was served until then, whose lists are measured
    changed: float | None = None  # the share of tonight's top 10 that the previous version did not list
    first_row: str | None = None  # the times of the new rows that the lists were measured on
    last_row: str | None = None
    ranked_users: int = 0
    ndcg_at_10: float | None = None
    baseline: str | None = None
    baseline_ndcg_at_10: float | None = None
    lead_low: float | None = None  # the 95% interval of the lead over the baseline
    lead_high: float | None = None
    not_measured: str | None = None  # why there is no nDCG
    untimed_features: str | None = None  # for which the previous version was given tonight's values
    seconds: float = 0.0


class NightLog:
    """A record is named for its version, so runs that overlap never write the same file."""

    def __init__(self, place: Location) -> None:
        self.place = place

    def nights(self) -> list[Night]:
        """Returns the latest nights, oldest first."""
        records = map(self._read, self._names()[-NIGHTS_KEPT:])
        return [night for night in records if night]

    def append(self, night: Night) -> None:
        (self.place / f"{night.version}.json").write(json.dumps(asdict(night), indent=1).encode())

    def prune(self) -> None:
        """Deletes the oldest records. A file that does not read as one may be someone else's, and stays."""
        for name in self._names()[:-NIGHTS_KEPT]:
            if self._read(name):
                (self.place / name).delete()

    def _names(self) -> list[str]:
        return list(filter(_RECORD_NAME.match, self.place.names()))

    def _read(self, name: str) -> Night | None:
        """Returns the record, or None if it is torn, has just been pruned, or is no record."""
        try:
            entries = json.loads((self.place / name).read())
            night = Night(**{each.name: entries[each.name] for each in fields(Night) if each.name in entries})
        except (FileNotFoundError, ValueError, TypeError):
            return None
        is_whole = all(isinstance(getattr(night, field), kind) for field, kind in get_type_hints(Night).items())
        return night if is_whole else None
