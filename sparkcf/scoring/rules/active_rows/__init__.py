"""Which rows of a rule's table hold, by a quantity, a flag or a status, or by the option `where`."""

import logging
import shlex
from collections.abc import Collection
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.errors import InputError
from sparkcf.io import conditions
from sparkcf.io.cell_readings import NEGATIVE, POSITIVE, Profile, profiles, reading
from sparkcf.io.expressions import column
from sparkcf.io.names import is_row_number, squeeze
from sparkcf.io.roles import TableRole
from sparkcf.io.table import Table
from sparkcf.scoring.core.bound_rules import VALUE_COLUMNS
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.active_rows.names import Meaning, meaning_of
from sparkcf.scoring.rules.active_rows.questions import likeliest_condition, question
from sparkcf.scoring.rules.active_rows.verdicts import Context, Verdict, is_reversed, verdict
from sparkcf.scoring.rules.item_values import ItemValues

log = logging.getLogger(__name__)


class ActiveRows(NamedTuple):
    active: DataFrame
    inactive: DataFrame | None  # None if nothing says that a row does not hold
    columns: list[str]  # those that were read to tell them apart


def active_rows(
    job: Job, table: Table, condition: str | None, ids: Collection[str], keys: Collection[str]
) -> ActiveRows:
    """Returns the table's rows, parted by whether they hold.

    `ids` are the columns of the item and the user. `keys` are those that the users have too, by squeezed name.
    """
    ignored = set(map(squeeze, table.options.ignore or ()))
    if table.role in VALUE_COLUMNS:
        ignored.add(VALUE_COLUMNS[table.role])
    declared_keys = set(map(squeeze, table.options.keys or ()))
    named = [name for name in conditions.named_columns(table, condition or "") if name not in ids]
    # The users may have a column such as "active" too, which does not make the rule's one a key.
    sure_keys = {name for name in keys if name in declared_keys or not meaning_of(name).is_plain}
    unread = [
        name
        for name in table.frame.columns
        if name not in (*ids, *named) and squeeze(name) not in ignored | sure_keys and not is_row_number(name)
    ]
    suspects = [name for name in unread if meaning_of(name) is not Meaning.DESCRIPTION]
    read = [name for name in named if squeeze(name) not in sure_keys]

    frame = table.frame
    holds = F.lit(True)
    if condition:
        frame = conditions.with_condition(table, condition, named)
        holds = F.col(conditions.HOLDS)
    found = profiles(frame.where(holds), suspects)
    obeyed = _obeyed(job, table, found, keys, is_alone=len(unread) == 1) if found else []
    if not (obeyed or condition):
        return ActiveRows(frame, None, [])
    if obeyed:
        # One reason to deny an item is enough, and so is one reason not to offer it.
        combine = or_ if table.role is TableRole.DENY else and_
        holds &= reduce(combine, (_says_so(table, each) for each in obeyed))
    if obeyed and not condition and table.role is TableRole.ALLOW:
        _require_rows_agree(
            table, holds, obeyed[0], [*ids, *(each for each in frame.columns if squeeze(each) in sure_keys)]
        )
    _report(table, frame, holds, obeyed)
    held = frame.where(holds).drop(conditions.HOLDS)
    others = frame.where(~holds).drop(conditions.HOLDS)
    return ActiveRows(held, others, [*read, *(each.name for each in obeyed)])


def _obeyed(job: Job, table: Table, found: list[Profile], keys: Collection[str], is_alone: bool) -> list[Profile]:
    """Returns the columns whose meaning is plain. The table is refused if any other may say which rows hold."""
    context = Context(table.role, len(job.scorer.item_ids), set(ItemValues(job).names), set(keys), is_alone)
    by_verdict: dict[Verdict, list[Profile]] = {each: [] for each in Verdict}
    for profile in found:
        by_verdict[verdict(profile, context)].append(profile)
    if doubtful := by_verdict[Verdict.ASK]:
        raise question(table, doubtful, keys)
    if unsure := by_verdict[Verdict.WARN]:
        names = " and ".join(f'"{each.name}"' for each in unsure)
        log.warning(
            f"every row of {table.name} ({table.role.flag}) is taken to hold, whatever it has for {names}. "
            f"To keep only some rows: --set {table.role}.where=CONDITION"
        )
    return by_verdict[Verdict.OBEY]


def _says_so(table: Table, profile: Profile) -> Column:
    wanted = NEGATIVE if is_reversed(profile, table.role) else POSITIVE
    return reading(profile.field).isin([each.value for each in wanted])


def _require_rows_agree(table: Table, holds: Column, obeyed: Profile, keys: list[str]) -> None:
    """Refuses an item's rows that disagree. Of warehouses one would be enough, but of a history only the last."""
    by_item = table.frame.groupBy(*map(column, keys)).agg((F.max(holds) & ~F.min(holds)).alias("_differ"))
    if first := by_item.where("_differ").head():
        option = shlex.quote(f"allow.where={likeliest_condition(obeyed, is_reversed(obeyed, table.role))}")
        raise InputError(
            f'{table.name} (--allow) has rows for item "{first[0]}" that disagree on "{obeyed.name}". If any one of '
            f"them is enough, as with warehouses: --set {option}. If some are out of date, also leave those out there."
        )


def _report(table: Table, frame: DataFrame, holds: Column, obeyed: list[Profile]) -> None:
    """Logs how many rows hold. An allow table in which none does is refused, as an empty one is."""
    rows, held = frame.agg(F.count(F.lit(1)), F.count(F.when(holds, 1))).collect()[0]
    reasons = [f'column "{each.name}"' for each in obeyed]
    if conditions.HOLDS in frame.columns:
        reasons.insert(0, f"{table.role}.where")
    by = " and ".join(reasons)
    if rows and not held and table.role is TableRole.ALLOW:
        advice = f" If a column does not matter, name it with {table.role}.ignore." if obeyed else ""
        raise InputError(
            f"no row of {table.name} (--allow) holds, by {by}, so nothing could be recommended. Check the job that "
            f"writes it.{advice}"
        )
    log.info(f"{held:,} of the {rows:,} rows of {table.name} ({table.role.flag}) hold, by {by}")
