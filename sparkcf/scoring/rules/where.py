"""`--where`: only the items for which a condition in Spark SQL is true."""

from collections.abc import Collection

from sparkcf.errors import InputError
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.conditions import items_meeting
from sparkcf.scoring.rules.rule import DriverRules, Rule, all_given


def _apply(job: Job, given: str | Collection[str], rules: DriverRules) -> None:
    conditions = [given] if isinstance(given, str) else list(given)
    for condition, is_met in items_meeting(job, conditions, "--where").items():
        if not is_met.any():
            raise InputError(f'--where "{condition}" is true of no item, so nothing could be listed. Check its values.')
        rules.keep_items(is_met)


WHERE = Rule(
    "SQL", "only the items for which this condition on the items' table is true", "item_id % 2 = 0", all_given, _apply
)
