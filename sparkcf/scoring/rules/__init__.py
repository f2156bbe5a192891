"""Business rules: who gets a list, and which items may be on it."""

from collections.abc import Mapping
from typing import Any

from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.reader import TableLike
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules import allow_deny, cap
from sparkcf.scoring.rules.rule import ListRules

RULES = {
    "allow": allow_deny.ALLOW,
    "deny": allow_deny.DENY,
    "cap": cap.CAP,
}


def read_rules(job: Job, for_users: TableLike | None, values: Mapping[str, Any]) -> ListRules:
    """`values` are by the rules' names."""
    rules = ListRules()
    if table := job.reader.optional(for_users, "for_users"):
        job.require_like_ids(table)
        rules.frames["for_users"] = table.frame.select(id_values(table, job.names, "user").alias("user")).dropna()
        if rules.frames["for_users"].isEmpty():
            raise InputError(f"{table.name} (--for-users) is empty. Check the job that writes it.")
    for name, rule in RULES.items():
        if values.get(name) is not None:
            rule.apply(job, values[name], rules)
    return rules
