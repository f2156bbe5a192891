"""The sizes of a model's large arrays, for the estimate of memory."""

from typing import NamedTuple


class TableSizes(NamedTuple):
    """The bytes of a model's item-sized and user-sized tables."""

    sent: float  # to a task, in a round
    returned: float
    stored: float
    in_shards: float = 0.0  # the users' own weights, in all
