"""No version is served until its files have scored a few users."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import Row

from sparkcf.core.rank_by import RankBy
from sparkcf.core.users import Users, stacked
from sparkcf.errors import InputError
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.request import Request
from sparkcf.store.formats.user_rows import from_rows
from sparkcf.store.version import ModelVersion

_USERS = 5  # enough to show files that cannot score at all


def require_scores(model: ModelVersion) -> None:
    require_scored(model, model.users.limit(_USERS).collect())


def require_scored(model: ModelVersion, rows: list[Row]) -> None:
    """Refuses the version unless these users, the same folded in afresh, and a stranger all get finite scores."""
    scorer = model.scorer
    try:
        stored = replace(users_of(rows[:_USERS], scorer), dislikes=None)  # or one might have nothing to list
        users = stacked([stored, scorer.with_states(stored), scorer.with_states(scorer.blank_user())])
        request = Request(1, RankBy.RELEVANCE, scorer.scale.good_from(None), include_seen=True)
        lists = model.pipeline.top_items(users, request)
        figures = np.r_[lists.scores, scorer.predict(users, lists.rows, lists.items)]
        if len(lists.rows) < len(users) or not np.isfinite(figures).all():
            raise ValueError("its scores are not finite")
    except (ValueError, IndexError) as error:
        raise InputError(
            f"version {model.manifest['version']} cannot score its users ({error}), so it is not served. "
            "Train again, with other settings if this recurs."
        ) from None


def users_of(rows: list[Row], scorer: Scorer) -> Users:
    """Returns the users in stored rows that Spark has collected."""
    table = pa.Table.from_pylist([row.asDict() for row in rows]) if rows else None
    return from_rows(table, scorer)
