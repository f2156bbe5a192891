"""Refusing data that its profile shows to be unfit for training."""

import difflib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Strings
from sparkcf.core.clock import DAY, NO_CLOCK, SMALLEST_DATE, Clock
from sparkcf.core.goal import Goal, goal_names
from sparkcf.core.kinds import is_usual_kind
from sparkcf.core.scale import MOST_LEVELS, Scale
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.cleaning.events import EventSchema, require_few_kinds, require_plain_kinds
from sparkcf.dataset.cleaning.join_check import require_best_id_column, require_best_item_column
from sparkcf.dataset.cleaning.markers import require_one_scale
from sparkcf.dataset.cleaning.placeholders import require_real_ids
from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.cleaning.strays import stray_ratings
from sparkcf.dataset.profile import CleanShard, Profile, Schemas
from sparkcf.dataset.timeline import Timeline
from sparkcf.errors import InputError, unknown_name
from sparkcf.features.attributes import AttributeSchema
from sparkcf.features.kernels import KernelRoot
from sparkcf.io.cells import TableSchema
from sparkcf.io.times import date_in_words

log = logging.getLogger(__name__)


def _require_few_dropped(dropped: int, rows: int, lack: str, schema: TableSchema, max_dropped: float) -> None:
    if dropped - schema.excused > max_dropped * rows:
        remedy = f" To leave out those with a placeholder: {schema.declaring(schema.placeholders)}" * bool(
            schema.placeholders
        )
        raise InputError(
            f"{dropped:,} of the {rows:,} rows of {schema.table} {lack}, which is more than max_dropped "
            f"({max_dropped:g}) allows. Mend the export, or raise that setting.{remedy}"
        )


def rating_scale(profile: Profile, schema: RatingSchema, max_dropped: float) -> Scale:
    counts, table = profile.counts, schema.table
    rows = counts.ratings + counts.repeats + counts.dropped
    _require_few_dropped(counts.dropped, rows, "lack a user, an item or a rating", schema, max_dropped)
    if not counts.ratings:
        raise InputError(f"{table} is empty: it has no ratings. Check the job that writes it.")
    low, high = float(profile.extremes.index[0]), float(profile.extremes.index[-1])
    if low == high:
        raise InputError(
            f"every rating in {table} is {low:g}. Ratings need at least two values, such as stars or thumbs up and "
            "down. If these are views or purchases, give the table as --events (in Python, events=)."
        )
    require_one_scale(profile.extremes, counts.ratings, profile.unmerged, schema)
    mean = counts.rating_sum / counts.ratings
    deviation = np.sqrt(max(counts.rating_squares / counts.ratings - mean**2, 1e-12 * (high - low) ** 2))
    levels, given = profile.distinct, np.array(sorted(profile.unmerged), np.float32)
    if schema.repeats.duplicates is None and len(given) <= MOST_LEVELS and not np.isin(levels, given).all():
        levels, low, high = given, float(given[0]), float(given[-1])  # the mean of two repeats is no new level
    scale = Scale.of(low, high, float(mean), float(deviation), levels)
    return replace(scale, strays=stray_ratings(profile.extremes, counts.ratings))


def event_goal(profile: Profile, schema: EventSchema | None, settings: DataSettings) -> Goal:
    counts, chosen = profile.events, goal_names(settings.goal)
    if (chosen or settings.kinds) and not (schema and schema.kind_column):
        lack = f"{schema.table} has no column of kinds. Name it with --event-col" if schema else "--events is not given"
        given, name = (f'is "{settings.goal}"', "goal") if chosen else ("is set", "kinds")
        raise InputError(f"{name} {given}, but {lack}; or leave {name} out.")
    if schema is None:
        return Goal()
    require_plain_kinds(counts.no_interest, schema)
    unlike = sum(counts.no_interest.values())
    rows = counts.events + counts.dropped + counts.returns + counts.capped[1] + counts.copies + unlike
    _require_few_dropped(counts.dropped, rows, "that have a user lack an item", schema, settings.max_dropped)
    if not counts.events:
        raise InputError(
            f"{schema.table} is empty: it has no events, besides {schema.guests:,} rows with no user, "
            f"{counts.returns:,} returns and {unlike + schema.passed_over:,} that show no interest. Check the job that "
            f"writes it{', or give a kind a weight: --set kinds.NAME=1' if unlike else '.'}"
        )
    require_few_kinds(len(counts.kinds), schema)
    kinds, where = sorted(counts.kinds), f'among the kinds in column "{schema.kind_column}" of {schema.table}'
    for name in (name for name in chosen if name not in kinds):
        if name in counts.no_interest:
            raise InputError(f'the goal "{name}" counts as no interest. Give it a weight: --set kinds.{name}=1')
        raise unknown_name(f"goal, {where},", name, kinds)
    for name in sorted(settings.kinds.keys() - {*kinds, *counts.no_interest}):
        # A rare kind may be absent for a night, so only a slip of the pen stops the job.
        others = {*kinds, *counts.no_interest} - settings.kinds.keys()
        if not is_usual_kind(name) and difflib.get_close_matches(name, others, cutoff=0.8):
            raise unknown_name(f"kind, {where},", name, others)
        log.info(f'kinds.{name} has no effect tonight, since "{name}" is not {where}.')
    usual_amount = math.exp(counts.log_amounts / counts.amounts) if counts.amounts else None
    sizes, weights = [counts.kinds[name] for name in kinds], [settings.kinds.get(name) or 1.0 for name in kinds]
    return Goal(kinds, sizes, chosen, usual_amount, confidence=settings.confidence, weights=weights)


def require_ids(profile: Profile, schemas: Schemas) -> None:
    counts = profile.counts
    for role, schema, users, repeats in (
        ("ratings", schemas.ratings, counts.raters, counts.repeats),
        ("events", schemas.events, profile.events.users, math.inf),
    ):
        if schema:
            ids, rows = profile.rated if schema is schemas.main else profile.seen
            require_real_ids(profile.busiest[role], users, ids, rows[:, 1].astype(np.int64), repeats, schema)


def usable_times(profile: Profile, schemas: Schemas) -> tuple[Clock, Timeline]:
    for role, schema in (("ratings", schemas.ratings), ("events", schemas.events)):
        if schema and len(profile.day_orders[role]) > 1:
            raise InputError(
                f"the times in {schema.table} are day first in some rows and month first in others. Write them one way."
            )
        if role in profile.time_faults:
            raise InputError(profile.time_faults[role])
    timeline = profile.timelines["events"].merged(profile.timelines["ratings"])
    day_first = next(iter(profile.day_orders["events"] or profile.day_orders["ratings"]), None)
    rows, today = timeline.rows, time.time() + DAY  # a day more, for local times that are read as UTC
    if (
        len(rows.times) > 1
        and rows.is_dated
        and (middle := rows.between(SMALLEST_DATE, math.inf).quantile(0.5)) > today
    ):
        raise InputError(
            f"most times in {schemas.main.table} lie in the future, such as {date_in_words(middle)}. Mend the export, "
            f"or name another column with --time-col, or leave this one out: --set {schemas.main.role}.ignore=NAME"
        )
    clock = Clock.of(rows, day_first, today) if len(rows.times) else NO_CLOCK
    if len(timeline.rows.times) and not clock.ordered:
        log.info(f"The time column of {schemas.main.table} is constant, so it gives no order.")
    return clock, timeline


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
