"""What the columns of a table of ratings or events look like, on a sample of its rows."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats
from sparkcf.core.clock import DAY
from sparkcf.io import times, values
from sparkcf.io.times import holds_dates, seconds_of
from sparkcf.io.values import canonical

LABELS = {**values.FLAGS, "-1": 0.0}
_ENOUGH_REPEATS = 10


class ColumnSample:
    """A sample that is fetched when first needed, so a table whose names settle every role is not read."""

    def __init__(self, names: Sequence[str], fetch: Callable[[], pd.DataFrame]) -> None:
        self.names = list(names)
        self._fetch = fetch

    @cached_property
    def rows(self) -> pd.DataFrame:
        rows = self._fetch().drop_duplicates(ignore_index=True)
        return pd.DataFrame({name: values.tidy(rows[name]) for name in self.names})

    def values(self, name: str) -> pd.Series:
        """Returns the column's values, without the blanks."""
        return self.rows[name][self.rows[name] != ""].reset_index(drop=True)

    def distinct(self, name: str) -> int:
        return self.values(name).nunique()

    def filled(self, name: str) -> float:
        """Returns the share of the rows that have an id in this column."""
        blank = self.rows[name].isin(["", "0", "-1", *values.DOUBTFUL_IDS, *map(str.lower, values.NEVER_IDS)])
        return float((~blank).mean()) if len(blank) else 1.0

    def numbers(self, name: str) -> Floats | None:
        """Returns the values as numbers, or None unless every value is one."""
        numbers = values.numbers(self.values(name))
        return numbers if len(numbers) and np.isfinite(numbers).all() else None

    def is_date(self, name: str) -> bool:
        return holds_dates(self.values(name))

    def is_whole_days(self, name: str) -> bool:
        return not np.nan_to_num(seconds_of(self.values(name)[:200]) % DAY).any()

    def is_day_of(self, name: str, other: str) -> bool:
        """Says whether the column is the other's day in any zone, as a partition's date is."""
        days = seconds_of(self.rows[name][:200])
        moments = seconds_of(self.rows[other][:200])
        is_near = (np.abs(moments - days - DAY / 2) < DAY).mean() >= 0.8
        return bool(is_near and self.is_whole_days(name) and not self.is_whole_days(other))

    def is_time_of_day(self, name: str) -> bool:
        text = self.values(name)
        return len(text) > 0 and text.str.fullmatch(times.TIME_OF_DAY).mean() >= 0.9

    def is_label(self, name: str) -> bool:
        text = canonical(self.values(name))
        return len(text) > 0 and bool(text.isin(LABELS).all())

    def describes(self, name: str, key: str) -> bool:
        """Says whether the rows show the column to have one value for each id, as a user's birthday does."""
        rows = self.rows[(self.rows[key] != "") & (self.rows[name] != "")]
        ids = rows[key].nunique()
        pairs = len(rows[[key, name]].drop_duplicates())
        by_chance = (len(rows) - ids) * (1 - (rows[name].value_counts(normalize=True) ** 2).sum())
        return bool(by_chance >= _ENOUGH_REPEATS and pairs - ids <= 0.02 * by_chance)
