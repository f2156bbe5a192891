"""Replacing an output in three steps: stage the new contents beside it, check them, and swap them in.

Only what sparkcf wrote is replaced, and the old contents stay whole through any failure or kill. Of two runs with one
output, the later clears what the earlier has staged, and the earlier then gives way.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TypedDict

from pyspark.sql import DataFrame

from sparkcf.backends.files import Location
from sparkcf.errors import InputError

# The part of a summary that the next scores are compared with.
COMPARED = ("command", "rows", "users_scored", "lists_asked", "basis")
_SHARE_A_PATH = "Use a path that the driver and every executor share, such as hdfs://, s3a:// or a network mount."


class OutputSummary(TypedDict, total=False):
    """What an output keeps about its scores. A folder also keeps whatever else the scoring counted."""

    model: str
    version: str
    command: str
    rows: int
    users_scored: int
    lists_asked: int | None
    basis: dict[str, float]


class Destination(ABC):
    """A folder or a table, with one staged copy. Its constructor checks it, so a bad one is found before any work."""

    target: Location | str  # as messages name it
    overwrite: bool
    flag = "--output"  # by which the user chooses another

    @abstractmethod
    def exists(self) -> bool:
        """Returns whether there is anything to replace."""

    @abstractmethod
    def summary(self) -> OutputSummary:
        """Returns the summary of the scores that it holds now."""

    @abstractmethod
    def require_ours(self) -> None:
        """Raises InputError if it holds anything that sparkcf did not write."""

    @abstractmethod
    def claim(self) -> None:
        """Clears what other runs have staged, whether they were killed or are still running."""

    @abstractmethod
    def is_superseded(self) -> bool:
        """Returns whether a later run has cleared what this one staged."""

    @abstractmethod
    def stage(self, subfolder: str, rows: DataFrame, members: str | None) -> int:
        """Writes the rows to the staged copy, and returns how many arrived. Each member of a nested list counts."""

    @abstractmethod
    def require_arrived(self, arrived: int, written: int) -> None:
        """Raises an error if rows that the executors wrote are not in the staged copy."""

    @abstractmethod
    def mark(self, summary: OutputSummary) -> None:
        """Makes the proof that the staged copy is ours, and keeps the summary with it."""

    @abstractmethod
    def swap(self) -> None:
        """Puts the staged copy in place. If that fails or is killed, the old contents can be had back."""

    @abstractmethod
    def discard(self) -> None:
        """Deletes what is left of the staged copy."""

    def require_replaceable(self) -> None:
        self.require_ours()
        if not self.overwrite and self.exists():
            raise InputError(
                f"{self.target} already exists. Add --overwrite to replace it, or choose another {self.flag}."
            )


def replace_scores(
    destination: Destination,
    tables: Mapping[str, DataFrame],
    rows_written: Callable[[str], int],
    summarise: Callable[[], OutputSummary],
    members: str | None = None,
) -> None:
    """Replaces the destination by the tables, which are keyed by subfolder, or by "" for the destination itself.

    `rows_written` and `summarise` are called once all the rows are staged, and `summarise` may raise to stop the swap.
    `members` is the column that holds the lists, if they are nested.
    """
    with replacing(destination):
        arrived = {subfolder: destination.stage(subfolder, rows, members) for subfolder, rows in tables.items()}
        for subfolder, count in arrived.items():
            destination.require_arrived(count, rows_written(subfolder))
        destination.mark(summarise())


@contextmanager
def replacing(destination: Destination) -> Iterator[None]:
    """Swaps in what the block stages and marks, if the block ends well and the destination may still be replaced."""
    try:
        destination.claim()
        with _giving_way(destination):
            yield
            destination.require_replaceable()
        destination.swap()
    except BaseException:
        with suppress(Exception):  # the first failure is the one to report, and the next run clears what is left
            destination.discard()
        raise
    destination.discard()


@contextmanager
def _giving_way(destination: Destination) -> Iterator[None]:
    """Raises `gave_way` if a later run has cleared the staged copy, whether or not that made the block fail."""
    try:
        yield
    except Exception:
        is_superseded = False
        with suppress(Exception):  # the first failure is the one to report
            is_superseded = destination.is_superseded()
        if is_superseded:
            raise gave_way(destination.target) from None
        raise
    if destination.is_superseded():
        raise gave_way(destination.target)


def gave_way(target: Location | str) -> InputError:
    """Returns the error of a run whose staged rows a later run has cleared away."""
    return InputError(f"another run began writing {target} meanwhile, so this one gives way.")


def require_arrived(arrived: int, written: int, target: Location | str, remedy: str = _SHARE_A_PATH) -> None:
    """Refuses too few rows. Spark reports success even when each executor wrote to a disk of its own."""
    if arrived < written:
        raise InputError(
            f"only {arrived:,} of the {written:,} rows that the executors wrote arrived in {target}, so nothing was "
            f"replaced. {remedy}"
        )
