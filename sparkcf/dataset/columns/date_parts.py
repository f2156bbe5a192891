"""A date that is split over columns or partitions: the year, the month, and perhaps the day, hour and minute."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkcf.core.kinds import words_of
from sparkcf.dataset.columns.sample import ColumnSample
from sparkcf.io import values
from sparkcf.io.expressions import column
from sparkcf.io.times import MONTHS

_WORDS = {
    "year": "year|yr|yyyy|yy|y|jahr|jaar|ano|año|anio|anno|annee|année|год|年",
    "month": "month|mnth|mth|mon|mo|mm|m|monat|maand|mes|mês|mese|mois|месяц|月",
    "day": "day ?of ?month|dom|day|dy|dd|d|date|dt|tag|dag|dia|día|giorno|jour|день|日",
    "hour": "hour ?of ?day|hour|hr|hh|h|stunde|uur|hora|ora|heure|час|时|時",
    "minute": "minute|min|mi|minuto|分",
}
_RANGES = {"year": (1900, 2100), "month": (1, 12), "day": (1, 31), "hour": (0, 23), "minute": (0, 59)}
_LEAST_VALID_SHARE = 0.9


@dataclass(frozen=True)
class DateParts:
    columns: tuple[str, ...]  # from the year down, with no gap

    @property
    def name(self) -> str:
        return "+".join(self.columns)

    def days(self) -> "DateParts":
        return DateParts(self.columns[:3])

    def confirmed(self, sample: ColumnSample) -> "DateParts | None":
        """Returns the leading parts whose values fit their names, if the year and the month are among them."""
        fitting = takewhile(lambda pair: _holds(sample, *pair), zip(_WORDS, self.columns))
        columns = tuple(name for _, name in fitting)
        return DateParts(columns) if len(columns) >= 2 else None

    def joined(self) -> Column:
        """Returns text such as 2024-01-15 or 2024-01-15 08:30, which is null where a part of the date is blank."""
        year, month, *finer = (F.lower(F.trim(column(name).cast("string"))) for name in self.columns)
        named_month = F.find_in_set(F.substring(month, 1, 3), F.lit(",".join(MONTHS)))
        month = F.when(named_month > 0, named_month.cast("string")).otherwise(month)
        day = _digits(finer[0]) if finer else F.lit("01")
        date = F.concat(F.lpad(_digits(year), 4, "20"), F.lit("-"), _digits(month), F.lit("-"), day)
        if len(finer) < 2:
            return date
        hour = F.coalesce(_digits(finer[1]), F.lit("00"))
        minute = F.coalesce(_digits(finer[2]), F.lit("00")) if len(finer) > 2 else F.lit("00")
        return F.concat(date, F.lit(" "), hour, F.lit(":"), minute)


def named_date_parts(names: Iterable[str]) -> list[DateParts]:
    """Returns the groups of names that differ only in their part, such as event_year and event_month."""
    groups = defaultdict[str, dict[str, str]](dict)
    for name in names:
        words = words_of(re.sub(r":\w+$", "", name))
        for part in reversed(_WORDS):  # "day of month" is no month
            if found := re.fullmatch(rf"(.+ )?(?:{_WORDS[part]})( .+)?|(.{{3,}}){part}", words):
                groups["".join(found.groups("")).strip()].setdefault(part, name)
                break
    leading = (tuple(parts[part] for part in takewhile(parts.__contains__, _WORDS)) for parts in groups.values())
    return [DateParts(columns) for columns in leading if len(columns) >= 2]


def _holds(sample: ColumnSample, part: str, name: str) -> bool:
    text = sample.values(name)
    numbers = values.numbers(text)
    if part == "year":
        numbers = np.where((numbers >= 10) & (numbers < 70), 2000 + numbers, numbers)
    least, most = _RANGES[part]
    is_valid = (numbers >= least) & (numbers <= most) & (numbers == np.floor(numbers))
    if part == "month":
        is_valid |= text.str[:3].isin(MONTHS).to_numpy(bool)
    return len(text) > 0 and is_valid.mean() >= _LEAST_VALID_SHARE


def _digits(text: Column) -> Column:
    """Returns a whole number as two digits or more, without any .0 that pandas added, and null for other text."""
    digits = F.regexp_extract(text, r"^(\d+)(?:\.0+)?$", 1)
    return F.when(F.length(digits) == 1, F.concat(F.lit("0"), digits)).when(digits != "", digits)
