"""Refusing data that its profile shows to be unfit for training."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from sparkcf.core.arrays import Floats, Strings
from sparkcf.core.clock import NO_CLOCK, Clock
from sparkcf.core.goal import Goal, goal_names
from sparkcf.core.scale import MOST_LEVELS, Scale, stray_ratings
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.data.attributes import AttributeSchema
from sparkcf.data.events import EventSchema, require_few_kinds
from sparkcf.data.join_check import require_best_id_column, require_best_item_column
from sparkcf.data.kernels import KernelRoot
from sparkcf.data.profile import CleanShard, Profile, Schemas
from sparkcf.data.ratings import RatingSchema
from sparkcf.data.timeline import Timeline
from sparkcf.engine.runner import Shards
from sparkcf.errors import InputError, unknown_name

log = logging.getLogger(__name__)


def rating_scale(profile: Profile, schema: RatingSchema, max_dropped: float) -> Scale:
    counts, table = profile.counts, schema.table
    rows = counts.ratings + counts.repeats + counts.dropped
    if counts.dropped > max_dropped * rows:
        raise InputError(
            f"{counts.dropped:,} of the {rows:,} rows of {table} lack a user, an item or a rating, which is more "
            f"than max_dropped ({max_dropped:g}) allows. Mend the export, or raise that setting."
        )
    if not counts.ratings:
        raise InputError(f"{table} is empty: it has no ratings. Check the job that writes it.")
    low, high = float(profile.extremes.index[0]), float(profile.extremes.index[-1])
    if low == high:
        raise InputError(
            f"every rating in {table} is {low:g}. Ratings need at least two values, such as stars or thumbs up and "
            "down. If these are views or purchases, give the table as --events (in Python, events=)."
        )
    mean = counts.rating_sum / counts.ratings
    deviation = np.sqrt(max(counts.rating_squares / counts.ratings - mean**2, 1e-12 * (high - low) ** 2))
    levels, given = profile.distinct, np.array(sorted(profile.unmerged), np.float32)
    if schema.repeats.duplicates is None and len(given) <= MOST_LEVELS and not np.isin(levels, given).all():
        levels, low, high = given, float(given[0]), float(given[-1])  # the mean of two repeats is no new level
    return Scale.of(low, high, float(mean), float(deviation), levels)


def event_goal(profile: Profile, schema: EventSchema | None, settings: DataSettings) -> Goal:
    counts, chosen = profile.events, goal_names(settings.goal)
    if chosen and not (schema and schema.kind_column):
        lack = f"{schema.table} has no column of kinds. Name it with --event-col" if schema else "--events is not given"
        raise InputError(f'goal is "{settings.goal}", but {lack}; or leave goal out.')
    if schema is None:
        return Goal()
    rows = counts.events + counts.dropped + counts.returns + counts.capped[1]
    if counts.dropped > settings.max_dropped * rows:
        raise InputError(
            f"{counts.dropped:,} of the {rows:,} rows of {schema.table} that have a user lack an item, which is more "
            f"than max_dropped ({settings.max_dropped:g}) allows. Mend the export, or raise that setting."
        )
    if not counts.events:
        raise InputError(
            f"{schema.table} is empty: it has no events, besides {schema.guests:,} rows with no user and "
            f"{counts.returns:,} with an amount of 0 or less. Check the job that writes it."
        )
    require_few_kinds(len(counts.kinds), schema)
    kinds = sorted(counts.kinds)
    if unknown := [name for name in chosen if name not in kinds]:
        raise unknown_name(
            f'goal, among the kinds in column "{schema.kind_column}" of {schema.table},', unknown[0], kinds
        )
    usual_amount = math.exp(counts.log_amounts / counts.amounts) if counts.amounts else None
    return Goal(kinds, [counts.kinds[name] for name in kinds], chosen, usual_amount, confidence=settings.confidence)


def usable_times(profile: Profile, schemas: Schemas) -> tuple[Clock, Timeline]:
    """Events need their times to be readable. Ratings are still of use without."""
    faults, timeline = dict(profile.time_faults), profile.timelines["events"]
    for role, schema in (("ratings", schemas.ratings), ("events", schemas.events)):
        if schema and len(profile.day_orders[role]) > 1:
            faults[role] = f"the times in {schema.table} are day first in some rows and month first in others."
    if "events" in faults:
        raise InputError(faults["events"])
    if "ratings" in faults:
        log.warning(f"ranking does not use the ratings' times: {faults['ratings']}")
        ratings = profile.timelines["ratings"]
        timeline = timeline._replace(returning_users=timeline.returning_users + ratings.returning_users)
    else:
        timeline = timeline.merged(profile.timelines["ratings"])
    day_first = next(iter(profile.day_orders["events"] or profile.day_orders["ratings"]), None)
    clock = Clock.of(timeline.rows, day_first) if len(timeline.rows.times) else NO_CLOCK
    if len(timeline.rows.times) and not clock.ordered:
        log.warning(f"ranking does not use the time column of {schemas.main.table}, which is constant.")
    return clock, timeline


def warn_of_strays(profile: Profile, table: str, scale: Scale) -> list[float]:
    if strays := stray_ratings(profile.extremes, profile.counts.ratings):
        log.warning(
            f"a few ratings in {table} lie far from all the others: "
            f"{', '.join(f'{each:g}' for each in strays[-5:])}. They stretch the scale to {scale}, and with it "
            "what counts as good. If they are mistakes, drop those rows."
        )
    return strays


def require_best_id_columns(profile: Profile, schemas: Schemas, cleaned: Shards[CleanShard]) -> None:
    counts, rated = profile.counts, Vocabulary(profile.rated.ids)
    require_best_id_column(
        profile.users,
        schemas.users,
        counts.raters_described,
        counts.raters,
        lambda lists: cleaned.aggregate(_raters_among, lists, bool(schemas.ratings)),
        len(profile.users) / max(counts.described, 1),
    )
    require_best_item_column(profile.items, schemas.items, rated)


def _raters_among(shard: CleanShard, lists: list[Strings], has_ratings: bool) -> Floats:
    raters = Vocabulary((shard.ratings if has_ratings else shard.events).user_ids)
    return np.array([raters.count_known(ids) for ids in lists], float)


def require_shared_ids(profile: Profile, schemas: Schemas, user_kernel: KernelRoot, item_kernel: KernelRoot) -> None:
    counts, raters, rated = profile.counts, profile.example_raters, list(profile.rated.ids[:1])
    items_described = Vocabulary(profile.items.index.to_numpy()).count_known(profile.rated.ids)
    _require_described(schemas.users, schemas, profile.users.index, counts.raters_described, raters)
    _require_described(schemas.items, schemas, profile.items.index, items_described, rated)
    _require_in_kernel("user", user_kernel, counts.raters_in_kernel, raters)
    _require_in_kernel("item", item_kernel, item_kernel.vocabulary.count_known(profile.rated.ids), rated)


def _require_described(
    table: AttributeSchema | None, schemas: Schemas, ids: Sequence[str], shared: int, rated: list[str]
) -> None:
    if table and not len(ids):
        raise InputError(f"{table.table} is empty. Check the job that writes it, or train without --{table.role}.")
    if table and not shared:
        raise InputError(
            f'no id in {table.table} (column "{table.id_column}", e.g. "{ids[0]}") occurs in {schemas.main.table} '
            f'(e.g. "{rated[0]}"). Make the two id formats agree, or train without --{table.role}.'
        )


def _require_in_kernel(side: str, kernel: KernelRoot, shared: int, rated: list[str]) -> None:
    if len(kernel.ids) and not shared:
        raise InputError(
            f'no id in the --{side}-kernel table (e.g. "{kernel.ids[0]}") occurs among the {side}s of the data '
            f'(e.g. "{rated[0]}"). Make the two id formats agree, or train without it.'
        )
