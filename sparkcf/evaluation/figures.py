"""What `evaluate` found, and its form in metrics.json."""

from dataclasses import dataclass, field
from typing import Any, TypedDict


class ErrorFigures(TypedDict):
    rows: int
    rmse: float
    mae: float


class HistoryFigures(TypedDict):
    """The figures of the users whose histories have about one length, in a test of events."""

    users: int
    ndcg_at_10: float


class CalibrationBin(TypedDict):
    rows: int
    predicted: float  # the mean chance that a rating is good
    observed: float


@dataclass(frozen=True)
class ListFigures:
    accuracy: dict[str, float | None]  # by metric and cutoff, such as ndcg_at_10
    coverage: float
    popularity_bias: float
    ranked_users: int


@dataclass(frozen=True)
class Figures:
    rows: int
    lists: ListFigures
    rows_in_training: int
    rows_dropped: int
    by_history: dict[str, ErrorFigures] | dict[str, HistoryFigures]
    rows_of_seen_items: int | None = None  # only for events
    # The rest are only for ratings.
    rmse: float | None = None
    mae: float | None = None
    areas: dict[str, float | None] = field(default_factory=dict)  # auc and aupr, if the scale has two values
    by_basis: dict[str, ErrorFigures] = field(default_factory=dict)
    calibration: list[CalibrationBin] = field(default_factory=list)

    def record(self) -> dict[str, Any]:
        """Returns what metrics.json holds. Some of its keys depend on the length of the lists."""
        of_events = {} if self.rows_of_seen_items is None else {"rows_of_seen_items": self.rows_of_seen_items}
        return {
            "rows": self.rows,
            "rmse": self.rmse,
            "mae": self.mae,
            **self.lists.accuracy,
            "coverage": self.lists.coverage,
            "popularity_bias": self.lists.popularity_bias,
            "ranked_users": self.lists.ranked_users,
            **self.areas,
            "rows_in_training": self.rows_in_training,
            **of_events,
            "rows_dropped": self.rows_dropped,
            "by_basis": self.by_basis,
            "by_history": self.by_history,
            "calibration": self.calibration,
        }
