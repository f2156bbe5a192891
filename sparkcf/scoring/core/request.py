"""From a version's stored settings and a caller's options to what the pipeline is asked for."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sparkcf.core.limits import MOST_TOP_K
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import ListSettings
from sparkcf.core.settings import build, declared
from sparkcf.core.users import Users
from sparkcf.dataset.dataset import row_count
from sparkcf.errors import InputError
from sparkcf.models.registry import entry
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.rankers.rating import best_rated_items
from sparkcf.ranking.request import Request
from sparkcf.store.manifest import Manifest

BY_VALUE = "value"  # as a choice of --rank-by, it weighs the model's default order
_USERS_WORTH_COMPILING = 500  # in one batch; the plain loops give the same lists
_ROWS_PER_BATCH = 200_000  # of lists, which bounds the memory that a batch takes


def require_top_k(top_k: int) -> None:
    if not isinstance(top_k, int | np.integer) or not 1 <= top_k <= MOST_TOP_K:
        raise InputError(f"--top-k is {top_k!r}, but must be a whole number from 1 to {MOST_TOP_K:,}.")


def make_request(
    manifest: Manifest,
    scorer: Scorer,
    top_k: int,
    rank_by: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    include_seen: bool = False,
) -> Request:
    """Returns the request for lists of `top_k` items, by the version's settings unless `overrides` has others."""
    by_value = rank_by == BY_VALUE
    if by_value and "value" not in manifest:
        raise InputError(
            "--rank-by value needs a model that knows the events' values, and this one was trained without them. "
            "Train it again with --value-col, which names the column of each event's spend or margin."
        )
    order = RankBy(rank_by) if rank_by and not by_value else entry(manifest["model"]).rank_by
    stored = {name: value for name, value in manifest["settings"].items() if name in declared(ListSettings)}
    settings = build(ListSettings, {**stored, **(overrides or {})})
    compiled_from = math.inf
    if settings.compiles(row_count(manifest["data"], manifest["task"])):
        compiled_from = 0 if settings.compiled else _USERS_WORTH_COMPILING
    return Request(
        top_k=top_k,
        rank_by=order,
        good_from=scorer.task.good_from(scorer.scale, settings.good_rating),
        long_tail=settings.long_tail,
        include_seen=include_seen or settings.repeats,
        exact=settings.exact_lists,
        compiled_from=compiled_from,
        by_value=by_value,
    )


def within_search_budget(
    request: Request, manifest: Manifest, pipeline: Pipeline, sample_users: Callable[[], Users]
) -> Request:
    """Returns a request by rating that searches as many items as the budget allows. Any other stays as it is."""
    is_baseline = not entry(manifest["model"]).needs_evidence  # those are cheap enough to search whole
    if request.rank_by is not RankBy.RATING or request.exact or is_baseline:
        return request
    if len(pipeline.scorer.catalogue) <= pipeline.searched_items:
        return request
    return replace(request, searched=best_rated_items(pipeline.scorer, sample_users(), pipeline.searched_items))


def query_batches(queries: int, request: Request) -> Iterable[slice]:
    """Returns the runs of queries whose lists are made together."""
    return chunks(queries, max(1, _ROWS_PER_BATCH // request.top_k))
