"""Business rules: who gets a list, which items may be on it, and where."""

from collections.abc import Mapping
from typing import Any

from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.column_names import squeeze
from sparkcf.io.reader import TableLike
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules import cap, repeats, tables, where
from sparkcf.scoring.rules.binding import LATE_KEYS
from sparkcf.scoring.rules.columns import names_a_group
from sparkcf.scoring.rules.keys import late_keys, users_columns
from sparkcf.scoring.rules.rule import ListRules

RULES = {
    "allow": tables.ALLOW,
    "deny": tables.DENY,
    "where": where.WHERE,
    "cap": cap.CAP,
    "boost": tables.BOOST,
    "pin": tables.PIN,
    "max_repeats": repeats.MAX_REPEATS,
}
# An item has had nothing, and an audience has no place for an item.
OF_SIMILAR, OF_AUDIENCES = ([name for name in RULES if name != unfit] for unfit in ("max_repeats", "pin"))


def read_rules(
    job: Job, values: Mapping[str, Any], for_users: TableLike | None = None, rules: ListRules | None = None
) -> ListRules:
    """`values` are by the rules' names."""
    rules = rules or ListRules()
    if table := job.reader.optional(for_users, "for_users"):
        job.require_like_ids(table)
        rules.frames["for_users"] = table.frame.select(id_values(table, job.names, "user").alias("user")).dropna()
        if rules.frames["for_users"].isEmpty():
            raise InputError(f"{table.name} (--for-users) is empty. Check the job that writes it.")
    for name, rule in RULES.items():
        if values.get(name) is not None:
            rule.apply(job, values[name], rules)
    if rules.has_users and (late := late_keys(job, rules.key_columns)):
        rules.frames[LATE_KEYS] = late
    return rules


def read_rules_without_users(job: Job, values: Mapping[str, Any]) -> ListRules:
    """Each value of a key column gets lists of its own."""
    known = users_columns(job)
    return read_rules(
        job, values, None, ListRules(lambda name: squeeze(name) in known or names_a_group(name), has_users=False)
    )
