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
from sparkcf.core.clock import DAY, NO_CLOCK, SMALLEST_DATE, Clock, TimeSketch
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
from sparkcf.dataset.profile import CleanShard, EventCounts, Profile, Schemas
from sparkcf.dataset.timeline import Timeline
from sparkcf.errors import InputError, unknown_name
from sparkcf.features.attributes import AttributeSchema
from sparkcf.features.kernels import KernelRoot
from sparkcf.io.cells import TableSchema
from sparkcf.io.times import date_in_words

log = logging.getLogger(__name__)


def _require_few_dropped(dropped: int, rows: int, lack: str, schema: TableSchema, max_dropped: float) -> None:
    if dropped - schema.excused <= max_dropped * rows:
        return
    message = (
        f"{dropped:,} of the {rows:,} rows of {schema.table} {lack}, which is more than max_dropped "
        f"({max_dropped:g}) allows. Mend the export, or raise that setting."
    )
    if schema.placeholders:
        message += f" To leave out those with a placeholder: {schema.declaring(schema.placeholders)}"
    raise InputError(message)


def rating_scale(profile: Profile, schema: RatingSchema, max_dropped: float) -> Scale:
    """Returns the scale that the ratings show, and refuses ratings that have none."""
    counts = profile.counts
    table = schema.table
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
    levels = profile.distinct
    given = np.array(sorted(profile.unmerged), np.float32)
    if schema.repeats.duplicates is None and len(given) <= MOST_LEVELS and not np.isin(levels, given).all():
        levels = given  # the mean of two repeats is no new level
        low, high = float(given[0]), float(given[-1])
    scale = Scale.of(low, high, float(mean), float(deviation), levels)
    return replace(scale, strays=stray_ratings(profile.extremes, counts.ratings))


def event_goal(profile: Profile, schema: EventSchema | None, settings: DataSettings) -> Goal:
    """Returns the kinds of event and the goal among them, and refuses events that do not fit the settings."""
    _require_column_of_kinds(schema, settings)
    if schema is None:
        return Goal()
    counts = profile.events
    require_plain_kinds(counts.no_interest, schema)
    _require_events(counts, schema, settings.max_dropped)
    require_few_kinds(len(counts.kinds), schema)
    _require_known_kinds(counts, schema, settings)
    _require_values(counts, schema)
    kinds = sorted(counts.kinds)
    return Goal(
        kinds=kinds,
        counts=[counts.kinds[name] for name in kinds],
        chosen=goal_names(settings.goal),
        usual_amount=math.exp(counts.log_amounts / counts.amounts) if counts.amounts else None,
        confidence=settings.confidence,
        weights=[settings.kinds.get(name) or 1.0 for name in kinds],
    )


def _require_column_of_kinds(schema: EventSchema | None, settings: DataSettings) -> None:
    if schema and schema.kind_column:
        return
    lack = f"{schema.table} has no column of kinds. Name it with --event-col" if schema else "--events is not given"
    if goal_names(settings.goal):
        raise InputError(f'goal is "{settings.goal}", but {lack}; or leave goal out.')
    if settings.kinds:
        raise InputError(f"kinds is set, but {lack}; or leave kinds out.")


def _require_values(counts: EventCounts, schema: EventSchema) -> None:
    if "value" in counts.columns and not counts.columns["value"]["filled"]:
        raise InputError(
            f'column "{schema.value_column}" of {schema.table} is blank or 0 in every event. '
            "Name another with --value-col, or leave that out."
        )


def _require_events(counts: EventCounts, schema: EventSchema, max_dropped: float) -> None:
    no_interest = sum(counts.no_interest.values())
    rows = counts.events + counts.dropped + counts.returns + counts.capped_events + counts.copies + no_interest
    _require_few_dropped(counts.dropped, rows, "that have a user lack an item", schema, max_dropped)
    if not counts.events:
        raise InputError(
            f"{schema.table} is empty: it has no events, besides {schema.guests:,} rows with no user, "
            f"{counts.returns:,} returns and {no_interest + schema.passed_over:,} that show no interest. Check the job "
            f"that writes it{', or give a kind a weight: --set kinds.NAME=1' if no_interest else '.'}"
        )


def _require_known_kinds(counts: EventCounts, schema: EventSchema, settings: DataSettings) -> None:
    """Refuses a goal that no event has, and a weight for a misspelt kind."""
    where = f'among the kinds in column "{schema.kind_column}" of {schema.table}'
    for name in goal_names(settings.goal):
        if name in counts.kinds:
            continue
        if name in counts.no_interest:
            raise InputError(f'the goal "{name}" counts as no interest. Give it a weight: --set kinds.{name}=1')
        raise unknown_name(f"goal, {where},", name, sorted(counts.kinds))
    present = {*counts.kinds, *counts.no_interest}
    unweighted = present - settings.kinds.keys()
    for name in sorted(settings.kinds.keys() - present):
        # A rare kind may be absent for a night, so only a slip of the pen stops the job.
        if not is_usual_kind(name) and difflib.get_close_matches(name, unweighted, cutoff=0.8):
            raise unknown_name(f"kind, {where},", name, unweighted)
        log.info(f'kinds.{name} has no effect tonight, since "{name}" is not {where}.')


def require_ids(profile: Profile, schemas: Schemas) -> None:
    """Refuses a user or an item whose rows show it to be a placeholder."""
    if schemas.ratings:
        counts = profile.counts
        rows = profile.rated.rows.astype(np.int64)
        require_real_ids(
            profile.busiest["ratings"], counts.raters, profile.rated.ids, rows, counts.repeats, schemas.ratings
        )
    if schemas.events:
        items = profile.seen if schemas.ratings else profile.rated
        rows = items.rows.astype(np.int64)
        require_real_ids(profile.busiest["events"], profile.events.users, items.ids, rows, math.inf, schemas.events)


def usable_times(profile: Profile, schemas: Schemas) -> tuple[Clock, Timeline]:
    """Returns the clock and the timeline of all the rows, and refuses times that could not be read."""
    for role, schema in (("ratings", schemas.ratings), ("events", schemas.events)):
        if schema and len(profile.day_orders[role]) > 1:
            raise InputError(
                f"the times in {schema.table} are day first in some rows and month first in others. Write them one way."
            )
        if role in profile.time_faults:
            raise InputError(profile.time_faults[role])
    timeline = profile.timelines["events"].merged(profile.timelines["ratings"])
    day_first = next(iter(profile.day_orders["events"] or profile.day_orders["ratings"]), None)
    today = time.time() + DAY  # a day more, for local times that are read as UTC
    _require_past(timeline.rows, today, schemas.main)
    if not len(timeline.rows.times):
        return NO_CLOCK, timeline
    clock = Clock.of(timeline.rows, day_first, today)
    if not clock.ordered:
        log.info(f"The time column of {schemas.main.table} is constant, so it gives no order.")
    return clock, timeline


def _require_past(rows: TimeSketch, today: float, schema: TableSchema) -> None:
    if len(rows.times) < 2 or not rows.is_dated:
        return
    middle = rows.between(SMALLEST_DATE, math.inf).quantile(0.5)
    if middle > today:
        raise InputError(
            f"most times in {schema.table} lie in the future, such as {date_in_words(middle)}. Mend the export, "
            f"or name another column with --time-col, or leave this one out: --set {schema.role}.ignore=NAME"
        )


def require_best_id_columns(profile: Profile, schemas: Schemas, cleaned: Shards[CleanShard]) -> None:
    """Refuses a table of users or items in which another column matches far more ids than the id column does."""
    counts = profile.counts
    require_best_id_column(
        profile.users,
        schemas.users,
        described=counts.raters_described,
        known=counts.raters,
        count=lambda lists: cleaned.aggregate(_raters_among, lists, bool(schemas.ratings)),
        share=len(profile.users) / max(counts.described, 1),
    )
    require_best_item_column(profile.items, schemas.items, Vocabulary(profile.rated.ids))


def _raters_among(shard: CleanShard, lists: list[Strings], has_ratings: bool) -> Floats:
    raters = Vocabulary((shard.ratings if has_ratings else shard.events).user_ids)
    return np.array([raters.count_known(ids) for ids in lists], float)


def require_shared_ids(profile: Profile, schemas: Schemas, user_kernel: KernelRoot, item_kernel: KernelRoot) -> None:
    """Refuses an attribute table or a kernel that has no id in common with the ratings or events."""
    counts = profile.counts
    raters = profile.example_raters
    rated = list(profile.rated.ids[:1])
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
