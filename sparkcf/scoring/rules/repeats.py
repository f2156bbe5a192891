"""`--max-repeats`: the mix of buying again and discovery."""

import numpy as np

from sparkcf.errors import InputError
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.rule import DriverRules, Rule


def _parse(groups: list[list[str]]) -> int | str:
    text = groups[-1][-1].strip()
    return int(text) if text.isdecimal() else text


def _apply(job: Job, count: int, rules: DriverRules) -> None:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
        raise InputError(f"--max-repeats is {count!r}, but must be a whole number, at least 0.")
    rules.max_repeats = int(count)


MAX_REPEATS = Rule(
    "N", "with repeats or --include-seen: at most N items of a list are ones that the user has had", "0", _parse, _apply
)
