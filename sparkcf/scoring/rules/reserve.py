"""`--reserve N:SQL`: places in each list for the items that meet a condition, such as new products."""

import logging
import re
from collections.abc import Hashable

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from sparkcf.backends.shard_tables import factorize
from sparkcf.errors import InputError
from sparkcf.ranking.rules.rules import Reserves
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.rules.conditions import items_meeting
from sparkcf.scoring.rules.rule import DriverRules, ExecutorRules, Rule, all_given
from sparkcf.scoring.summary import UNMET_RESERVES

log = logging.getLogger(__name__)

_VALUE = re.compile(r"(?P<places>[1-9]\d{0,8})\s*:\s*(?P<condition>\S.*)", re.DOTALL)


def require_room(given: object, top_k: int) -> None:
    """Refuses a value that is malformed, or that reserves more places than a list has."""
    places = 0 if given is None else sum(_places_by_condition(given).values())
    if places > top_k:
        raise InputError(
            f"--reserve asks for {places:,} places, but a list has {top_k:,}. Reserve fewer, or raise --top-k."
        )


def count_unmet(job: ExecutorJob, rules: ExecutorRules, key: Hashable, items: pa.Array, ranks: pa.Array) -> None:
    """Tells the job's counter how many of a batch's lists have fewer items of some reserve than it has places."""
    reserves = rules.without_keyed.general.reserves
    if not job.counter or not reserves or not len(items):
        return
    codes, ids = factorize(items)
    numbers = job.pipeline.scorer.catalogue.numbers(ids)[codes]
    rows = np.cumsum(ranks.to_numpy() == 1) - 1
    is_unmet = reserves.are_unmet(rows, numbers, rows[-1] + 1)
    job.counter.count(key, int(is_unmet.sum()), UNMET_RESERVES)


def _places_by_condition(given: object) -> dict[str, int]:
    """Returns the places of each condition. A flag beats the config file's number for the same condition."""
    texts = given if isinstance(given, list | tuple) else [given]
    places = {}
    for text in texts:
        found = _VALUE.fullmatch(text.strip()) if isinstance(text, str) else None
        if not found:
            raise InputError(
                f"--reserve is {text!r}, but must be N:SQL, with at least 1 place and a condition on the items, "
                "such as \"2:released >= '2024-01-31'\"."
            )
        places[found["condition"]] = int(found["places"])
    return places


def _apply(job: Job, given: object, rules: DriverRules) -> None:
    places = _places_by_condition(given)
    if not places:
        return
    members = items_meeting(job, list(places), "--reserve")
    for condition, is_met in members.items():
        listable = is_met if rules.eligible is None else is_met & rules.eligible
        if listable.sum() < places[condition]:
            log.warning(
                f'--reserve "{places[condition]}:{condition}" has too few items: it is true of {is_met.sum():,}, of '
                f"which the other rules leave {listable.sum():,}. Other items take the places that are left."
            )
    rules.reserves = Reserves(sp.csr_matrix(np.array(list(members.values()))), tuple(places.values()))


RESERVE = Rule(
    "N:SQL",
    "at least N places of a list go to the best items for which this condition is true; it can be repeated",
    "2:item_id < 10",
    all_given,
    _apply,
)
