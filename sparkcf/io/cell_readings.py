"""What the cells of a column say, whether they are typed or text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.io.expressions import as_text, column
from sparkcf.io.values import MISSING


class Reading(str, Enum):
    BLANK = "blank"
    SOME = "some"  # a number above 0
    ZERO = "zero"
    BELOW_ZERO = "below zero"
    YES = "yes"
    NO = "no"
    ON_SALE = "on sale"  # a status that needs no column name, such as "in stock"
    OFF_SALE = "off sale"
    OTHER = "other"


POSITIVE = frozenset({Reading.SOME, Reading.YES, Reading.ON_SALE})
NEGATIVE = frozenset({Reading.ZERO, Reading.BELOW_ZERO, Reading.NO, Reading.OFF_SALE})
NUMBERS = frozenset({Reading.SOME, Reading.ZERO, Reading.BELOW_ZERO})
FLAGS = frozenset({Reading.YES, Reading.NO})
STATUSES = frozenset({Reading.ON_SALE, Reading.OFF_SALE})

# In lower case, and without spaces, hyphens or underscores.
_WORDS = {
    Reading.YES: "true t yes y on ja j wahr oui vrai sí si sì sim verdadero vero waar tak ano да истина はい 是 ✓ ✔",
    Reading.NO: "false f no n off nein falsch non faux não nao falso nee onwaar nej nei nie ne нет ложь いいえ 否 ✗",
    Reading.ON_SALE: "instock available lowstock limitedstock limitedavailability active enabled published live "
    "auflager lagernd lieferbar verfügbar aktiv enstock disponible disponibile opvoorraad вналичии 在庫あり 有货",
    Reading.OFF_SALE: "outofstock oos soldout nostock notinstock unavailable notavailable discontinued inactive "
    "disabled unpublished draft archived deleted ausverkauft nichtauflager nichtlagernd nichtlieferbar nichtverfügbar "
    "inaktiv épuisé rupturedestock indisponible nodisponible agotado nondisponibile esaurito esgotado uitverkocht "
    "recalled withdrawn blocked banned delisted нетвналичии 在庫なし 在庫切れ 缺货",
}
_FULL_WIDTH = "".join(map(chr, range(0xFF10, 0xFF1A)))
_UNITS = r"(\+| ?pcs?| \p{L}+\.?)$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}([,' ]\d{3})+(\.\d+)?$"
_GROUPED_BY_POINTS = r"^[-+]?[1-9]\d{0,2}((\.\d{3}){2,}|([. ]\d{3})+,\d+)$"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"


@dataclass(frozen=True)
class Profile:
    field: T.StructField
    examples: dict[Reading, str]  # one for each reading that some cell has
    rows: int
    distinct: int  # the values that are not blank

    @property
    def name(self) -> str:
        return self.field.name

    def has(self, readings: Collection[Reading]) -> bool:
        return any(each in readings for each in self.examples)

    def has_only(self, readings: Collection[Reading]) -> bool:
        return all(each in readings for each in self.examples)


def profiles(frame: DataFrame, names: Sequence[str]) -> list[Profile]:
    """Returns what each of these columns holds, from one pass. There are none if the frame has no rows."""
    if not names:
        return []
    fields = [frame.schema[name] for name in names]
    cells = frame.select(F.posexplode(F.array(*map(as_text, fields))).alias("place", "text"))
    values = cells.groupBy("place", "text").count()
    readings = values.groupBy("place", _reading(F.col("text")).alias("reading"))
    counts = readings.agg(
        F.min("text").alias("example"),
        F.sum("count").alias("rows"),
        F.count_distinct(_tidy(F.col("text"))).alias("distinct"),
    ).collect()
    found = []
    for place, field in enumerate(fields):
        own = {Reading(row["reading"]): row for row in counts if row["place"] == place}
        examples = {each: own[each]["example"] or "" for each in Reading if each in own}
        distinct = sum(row["distinct"] for each, row in own.items() if each is not Reading.BLANK)
        if own:
            found.append(Profile(field, examples, sum(row["rows"] for row in own.values()), distinct))
    return found


def reading(field: T.StructField) -> Column:
    """Returns the value of each cell's `Reading`."""
    if isinstance(field.dataType, T.IntegralType):
        count = column(field.name)
        found = F.when(count > 0, Reading.SOME.value).when(count == 0, Reading.ZERO.value)
        return found.when(count < 0, Reading.BELOW_ZERO.value).otherwise(Reading.BLANK.value)
    text = as_text(field)
    # The commonest cells of a large stock table are spared the many patterns below.
    found = F.when(text == "0", Reading.ZERO.value).when(text.rlike(r"^[1-9]\d*(\.\d+)?$"), Reading.SOME.value)
    found = found.when(text == "true", Reading.YES.value).when(text == "false", Reading.NO.value)
    return found.otherwise(_reading(text))


def number(text: Column) -> Column:
    """Returns the number in a cell such as `0.0`, `1,200`, `10+` or `3-`, and null for any other."""
    text = F.translate(_tidy(text), _FULL_WIDTH + "\u2212\u2019", "0123456789-'")
    text = F.regexp_replace(text, rf"^(>=? ?|')|{_UNITS}", "")
    text = F.regexp_replace(text, r"^\((\d[^()]*)\)$|^(\d[^-]*)-$", "-$1$2")  # as accounts write a negative number
    plain = (
        F.when(text.rlike(_GROUPED), F.translate(text, ",' ", ""))
        .when(text.rlike(_GROUPED_BY_POINTS), F.translate(text, ",. ", "."))
        .otherwise(F.translate(text, ",", "."))
    )
    return F.nullif(F.regexp_extract(plain, _NUMBER, 0), F.lit("")).cast("double")


def _reading(text: Column) -> Column:
    tidied = _tidy(text)
    word = F.regexp_replace(tidied, r"^https?://schema\.org/|[\s_-]", "")
    found = F.when(text.isNull() | tidied.isin(*MISSING), Reading.BLANK.value)
    for each, words in _WORDS.items():
        found = found.when(word.isin(*words.split()), each.value)
    value = number(text)
    found = found.when(value > 0, Reading.SOME.value).when(value == 0, Reading.ZERO.value)
    return found.when(value < 0, Reading.BELOW_ZERO.value).otherwise(Reading.OTHER.value)


def _tidy(text: Column) -> Column:
    return F.lower(F.trim(F.regexp_replace(text, r"[\s\u00a0\u202f\u3000]+", " ")))
