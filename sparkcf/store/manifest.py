"""What is recorded of a version, in manifest.json."""

from datetime import datetime, timezone
from typing import Any, TypedDict, cast

from sparkcf.core.metrics import Metric
from sparkcf.core.progress import History
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS, TASKS
from sparkcf.dataset.summary import DataSummary
from sparkcf.io.option_types import RememberedOptions
from sparkcf.models.registry import entry
from sparkcf.ranking.baskets.fitting import BasketFindings
from sparkcf.ranking.training.choice import RankerFindings


class ColumnType(TypedDict):
    name: str
    type: str


class CheckRecord(TypedDict):
    setting: str
    passed: bool | None  # None if it cannot apply
    finding: str  # both figures, or why it cannot apply


class GateRecord(TypedDict):
    served: str | None
    seconds: float
    checks: list[CheckRecord]


class _OnceStored(TypedDict, total=False):
    format_version: int
    sparkcf_version: str
    version: str
    checksums: dict[str, str]
    held_back: str | None
    gate: GateRecord | None
    began: str  # when its training began, as in a version's name
    data_digest: str  # equal for two trainings on the same tables
    fingerprint: str  # of every row, and of the release and the settings that its training read
    replaces: str  # the version that it is a copy of, without some users
    baskets: BasketFindings | None
    value: dict[str, str | float | None]  # the fields of `TradeOff`, if the events had values
    budgets: dict[str, float]  # the fields of `Budgets`


class Manifest(_OnceStored):
    """The entries of every manifest. Beside them stand the model's own findings, and its validation figures."""

    model: str
    task: str
    trained: str
    seed: int
    settings: dict[str, Any]
    columns: dict[str, ColumnType]
    data: DataSummary
    options: dict[str, RememberedOptions]  # by role, those that tables have again at scoring time
    seconds: float
    warm_start: bool
    history: History
    ranker: RankerFindings | None


def metric_of(manifest: Manifest) -> Metric:
    return TASKS[manifest["task"]].metric


def baseline_of(manifest: Manifest) -> str:
    return TASKS[manifest["task"]].baseline(manifest["settings"].get("repeats", False))


def baseline_served(manifest: Manifest) -> str | None:
    """Returns the simple order that makes the lists in the model's place, if one does."""
    ranker = manifest.get("ranker")
    if not ranker or entry(manifest["model"]).rank_by is not RankBy.RELEVANCE:
        return None
    uses_model = [RankBy.RERANKER] if manifest["task"] == EVENTS.name else [RankBy.RERANKER, RankBy.EXPOSURE]
    return None if ranker["serves"] in uses_model else ranker["serves"]


def validation_figures(manifest: Manifest) -> tuple[float | None, float | None]:
    """Returns the model's figure and the baseline's, by the task's metric."""
    entries = cast(dict[str, Any], manifest)
    metric = metric_of(manifest)
    return entries[metric.validation_key], entries[metric.baseline_key]


def time_trained() -> str:
    """Returns the time now, as a manifest's `trained`."""
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
