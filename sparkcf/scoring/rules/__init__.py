"""Business rules: who gets a list, which items may be on it, and where.

A rule passes through these forms on its way to a list:

    Rule           a flag, with the function that reads its value (`RULES`, below)
    DriverRules    what all of a job's rules ask, gathered on the driver
    ExecutorRules  the same, packed for the way to the executors
    BoundRules     the same with no Spark types, in `scoring/core`, which looks up each user's part
    Rules          those of one block of queries, in `ranking/rules`, which the rankers apply
"""

from collections.abc import Mapping
from typing import Any

from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.names import squeeze
from sparkcf.io.reader import TableLike
from sparkcf.scoring.core.block import FOR_USERS, LATE_KEYS
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules import cap, repeats, reserve, tables, where
from sparkcf.scoring.rules.columns import names_a_group
from sparkcf.scoring.rules.keys import late_keys, users_columns
from sparkcf.scoring.rules.rule import DriverRules

RULES = {
    "allow": tables.ALLOW,
    "deny": tables.DENY,
    "where": where.WHERE,
    "cap": cap.CAP,
    "boost": tables.BOOST,
    "pin": tables.PIN,
    "max_repeats": repeats.MAX_REPEATS,
    "reserve": reserve.RESERVE,  # last, since it counts the items that the others leave
}
OF_SIMILAR = [name for name in RULES if name != "max_repeats"]  # a product page has no history to repeat
OF_AUDIENCES = [name for name in RULES if name not in ("pin", "reserve")]  # an audience has no place for an item


def read_rules(
    job: Job, values: Mapping[str, Any], for_users: TableLike | None = None, rules: DriverRules | None = None
) -> DriverRules:
    """Reads and checks each rule that `values` has under its name, and returns `rules` with them added."""
    rules = rules or DriverRules()
    table = job.reader.optional(for_users, "for_users")
    if table:
        job.require_like_ids(table)
        rules.frames[FOR_USERS] = table.frame.select(id_values(table, job.names, "user").alias("user")).dropna()
        if rules.frames[FOR_USERS].isEmpty():
            raise InputError(f"{table.name} (--for-users) is empty. Check the job that writes it.")
    for name, rule in RULES.items():
        if values.get(name) is not None:
            rule.apply(job, values[name], rules)
    late = late_keys(job, rules.key_columns) if rules.has_users else None
    if late is not None:
        rules.frames[LATE_KEYS] = late
    return rules


def read_rules_without_users(job: Job, values: Mapping[str, Any]) -> DriverRules:
    """Returns the rules for lists that have no user. Each value of a key column then gets lists of its own."""
    of_users = users_columns(job)

    def is_own_key(name: str) -> bool:
        return squeeze(name) in of_users or names_a_group(name)

    return read_rules(job, values, None, DriverRules(is_own_key, has_users=False))
