"""A bar at a terminal, and a line now and then in a scheduler's log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import TypeAlias

from sparkcf.core.metrics import Metric

log = logging.getLogger(__name__)


# Per epoch: its number, its seconds, its validation figure if it has one, and whatever else the model shows.
History: TypeAlias = list[dict[str, float]]


_LONGEST_PAUSE = 900  # seconds between lines, so that a long job never looks stalled
_QUIET = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Keeps progress out of the log, for a fit whose epochs are not the model's own."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def is_quiet() -> bool:
    return _QUIET.get()


def pauses(first: float) -> Iterator[float]:
    """Returns the seconds between progress lines. They double, so that a long run's log stays short."""
    return (min(first * 2**number, _LONGEST_PAUSE) for number in count())


class Progress:
    def __init__(self, name: str, most_epochs: int, metric: Metric) -> None:
        self.name = name
        self.most_epochs = most_epochs
        self._metric = metric
        self.history: History = []
        self._last = time.monotonic()
        self._pauses = pauses(first=60)
        self._next_line = self._last + next(self._pauses)
        self._bar = sys.stderr.isatty() and log.getEffectiveLevel() == logging.INFO and not is_quiet()

    def epoch(self, validation: float | None, **others: float) -> None:
        now = time.monotonic()
        metric = self._metric
        figures = {metric.validation_key: validation, **others}
        known = {name: float(value) for name, value in figures.items() if value is not None}
        done = len(self.history) + 1
        self.history.append({"epoch": done, "seconds": round(now - self._last, 3), **known})
        self._last = now
        recent = [record["seconds"] for record in self.history[-5:]]
        left = min(recent) * max(self.most_epochs - done, 0)
        shown = "".join(
            f"{name.replace('_', ' ').replace(metric.key, metric.label)} {value:.4f}, " for name, value in known.items()
        )
        line = f"{self.name} epoch {done}/{self.most_epochs}: {shown}about {left:.0f} s left"
        if self._bar:
            filled = "#" * min(20, 20 * done // self.most_epochs)
            print(f"\x1b[K[{filled:<20}] {line}", end="\r", file=sys.stderr, flush=True)
        elif now >= self._next_line:
            log.info(f"second fit, for the ranker: {line}" if is_quiet() else line)
            self._next_line = now + next(self._pauses)
        elif not is_quiet():
            log.debug(line)

    def finish(self) -> History:
        if self._bar and self.history:
            print(file=sys.stderr)
        return self.history
