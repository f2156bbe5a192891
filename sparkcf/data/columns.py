"""Finding columns by their usual names, and selecting them in the one shape that the rest of the package reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.data import decimals
from sparkcf.data.matrices import refuse_matrix
from sparkcf.data.options import Table
from sparkcf.data.values import NEVER_IDS, NULLS_IN_TEXT
from sparkcf.engine.failures import INPUT_ERROR_MARK
from sparkcf.errors import InputError

USUAL_NAMES = {
    "user": ("userid", "user", "customerid", "uid", "visitorid"),
    "item": ("itemid", "movieid", "item", "productid", "movie"),
    "rating": ("rating", "ratings", "stars"),
    "time": (
        *("timestamp", "time", "ratedat", "date", "datetime", "ts"),
        *("eventtime", "eventtimestamp", "eventdate", "createdat"),
    ),
    "event": ("event", "eventtype", "action"),
    "amount": ("quantity", "count", "plays", "hours", "amount", "qty", "playcount"),
    "label": (),  # only its values tell
}
SIMILARITY = "similarity"
_EPOCH = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"


def squeeze(name: str) -> str:
    """`User ID`, `user_id` and `userId` are one name."""
    return re.sub(r"[\W_]+", "", name).lower()


def spellings(name: str) -> tuple[str, str, str]:
    """Squeezed: as it is, without the type of a header such as `timestamp:float`, and without a path before it."""
    untyped = re.sub(r":\w+$", "", name)
    return squeeze(name), squeeze(untyped), squeeze(re.sub(r"^(\w+\.)+(?=\w+$)", "", untyped))


def column(name: str) -> Column:
    """A column whose name may hold dots and backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def refuse(message: str, example: Column) -> Column:
    """An expression that fails the job with an InputError. `{}` in the message stands for the example."""
    before, _, after = message.rpartition("{}")
    shown = F.regexp_replace(F.substring(example.cast("string"), 1, 80), r"\s", " ")
    return F.raise_error(F.concat(F.lit(INPUT_ERROR_MARK + before), shown, F.lit(after)))


@dataclass(frozen=True)
class ColumnNames:
    """The names that the user gave, if any."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None
    event: str | None = None
    amount: str | None = None
    label: str | None = None
    binding: bool = True  # whether a table of ratings or events must use them
    decimal: tuple[str, ...] = ()  # "user" or "item", if the training ratings held those ids as decimals
    own_ids: tuple[tuple[str, str], ...] = ()  # a role, and the id column that was named for it in training

    def named(self) -> dict[str, str]:
        return {meaning: getattr(self, meaning) for meaning in USUAL_NAMES if getattr(self, meaning)}

    def candidates(self, meaning: str, role: str, own_id: str | None = None) -> list[str]:
        """Names to look for, best first."""
        given = getattr(self, meaning)
        if own_id or (given and role in ("ratings", "events") and self.binding):
            return [own_id or given]
        bare_id = ["id"] if role in ("users", "items", "for_users", "for_items") else []
        known = filter(None, (dict(self.own_ids).get(role), given))
        # In a table of users, a visitor_id beside the id is only a cookie.
        return [*known, *sorted([*USUAL_NAMES[meaning], *bare_id], key="visitorid".__eq__)]

    def find(self, table: Table, meaning: str) -> str | None:
        names: Sequence[str] = table.frame.columns
        for spelling, wanted in product(range(3), self.candidates(meaning, table.role, table.options.id)):
            matches = [name for name in names if spellings(name)[spelling] == squeeze(wanted)]
            if len(matches) > 1 and sum(name.lower() == wanted.lower() for name in names) != 1:
                raise InputError(
                    f"{table.name} has several {meaning} columns ({', '.join(matches)}). "
                    f"Name one with --{meaning}-col, or remove one."
                )
            if matches:
                return next((name for name in matches if name.lower() == wanted.lower()), matches[0])
        return None

    def ids(self, table: Table, meaning: str) -> Column:
        return id_column(table, self.require(table, meaning), meaning, meaning in self.decimal)

    def require(self, table: Table, meaning: str) -> str:
        if name := self.find(table, meaning):
            return name
        if (
            table.role in ("ratings", "events", "test")
            and meaning in ("item", "rating")
            and not self.find(table, "rating")
        ):
            refuse_matrix(table.name, _first_rows(table))
        given = table.options.id or getattr(self, meaning)
        remedy = f"--set {table.role}.id=NAME" if table.role in ("users", "items") else f"--{meaning}-col"
        remedy += ", or give a table with no ratings as --events" * (meaning == "rating" and table.role == "ratings")
        raise InputError(
            f"{table.name} has no {meaning} column{f' named {given!r}' if given else ''}. "
            f"Its columns are: {', '.join(table.frame.columns)}. Name the right one with {remedy}."
        )


def _first_rows(table: Table) -> list[list[str]]:
    rows = table.frame.select([as_text(each) for each in table.frame.schema]).head(50)
    return [[cell or "" for cell in row] for row in rows]


def id_column(table: Table, name: str, side: str, decimal: bool = False) -> Column:
    """Null where a row has no id. Integers stay as they are, which is faster to ship; any other id becomes its text."""
    ids, missing = _spelt_ids(table, name, decimal), _declared_missing(table, side)
    if not isinstance(table.frame.schema[name].dataType, T.StringType | T.DecimalType | T.NullType):
        numbers = [int(each) for each in missing if re.fullmatch(r"-?\d{1,18}", each)]
        return F.when(~ids.isin(numbers), ids) if numbers else ids
    is_id = ~ids.isin("", *_placeholders(table, side))
    return F.when(is_id & ~F.lower(ids).isin(missing) if missing else is_id, ids)


def placeholder(table: Table, name: str, side: str) -> Column | None:
    """The ids that are taken for none although nobody said so. None if the column can hold no such id."""
    if table.frame.schema[name].dataType != T.StringType():
        return None
    declared = _declared_missing(table, side)
    usual = [each for each in _placeholders(table, side) if each.lower() not in declared]
    return F.when(column(name).isin(usual), column(name)) if usual else None


def is_declared_missing(table: Table, name: str, side: str) -> Column:
    spelt = F.lower(_spelt_ids(table, name, decimal=False).cast("string"))
    return F.coalesce(spelt.isin(_declared_missing(table, side)), F.lit(False))


def _declared_missing(table: Table, side: str) -> list[str]:
    """`user:0` is missing among the users alone."""
    declared = (each.lower().removeprefix(f"{side}:") for each in table.options.missing_ids or ())
    return [each for each in declared if not each.startswith(("user:", "item:"))]


def _placeholders(table: Table, side: str) -> list[str]:
    """A rule's items and a request's ids are taken as they are: a model may hold any id."""
    reads_them = ("ratings", "events", "test", "users", "items", *("allow", "deny") * (side == "user"))
    if table.role not in reads_them or table.options.missing_ids == []:
        return []
    usual = (*NEVER_IDS, *NULLS_IN_TEXT * table.is_text)
    return sorted({spelt for each in usual for spelt in (each, each.lower(), each.upper(), each.title())})


def _spelt_ids(table: Table, name: str, decimal: bool) -> Column:
    kind, ids = table.frame.schema[name].dataType, column(name)
    if isinstance(kind, T.IntegralType):
        return ids
    if isinstance(kind, T.FloatType | T.DoubleType):
        # A whole number in a float column is what pandas makes of integers with a gap.
        exact = (ids == F.floor(ids)) & (F.abs(ids) < (2**24 if isinstance(kind, T.FloatType) else 2**53))
        message = f'column "{name}" of {table.name} holds {{}}, which is no exact id. Store ids as integers or text.'
        return F.when(ids.isNull() | F.isnan(ids), None).when(exact, ids.cast("long")).otherwise(refuse(message, ids))
    if isinstance(kind, T.StringType | T.DecimalType | T.NullType):
        is_whole = decimal or table.options.whole_ids or isinstance(kind, T.DecimalType)
        return decimals.plain(ids) if is_whole else ids.cast("string")
    raise InputError(f'column "{name}" of {table.name} is {kind.simpleString()}. Ids must be integers or text.')


def number_column(table: Table, name: str) -> Column:
    """Text stays text, to be parsed where a bad value can be shown."""
    kind = table.frame.schema[name].dataType
    if isinstance(kind, T.NumericType | T.BooleanType | T.NullType):
        return column(name).cast("double")
    if isinstance(kind, T.StringType):
        return column(name)
    raise InputError(f'column "{name}" of {table.name} is {kind.simpleString()}, but must hold numbers.')


def time_column(table: Table, name: str) -> Column:
    """Seconds since 1970, for a date or a timestamp. A cast would bring Spark's time zone into those that have none."""
    kind, times = table.frame.schema[name].dataType, column(name)
    if isinstance(kind, T.DateType | T.TimestampNTZType):
        return (times.cast("timestamp_ntz") - F.expr(_EPOCH)).cast("decimal(20, 6)").cast("double")
    return times.cast("double") if isinstance(kind, T.TimestampType) else number_column(table, name)


def select_attributes(table: Table, id_name: str, decimal: bool) -> DataFrame:
    """The id, then every other column as text, so that a value means the same in every file format."""
    chosen = [id_column(table, id_name, table.role.removesuffix("s"), decimal).cast("string").alias("id")]
    seen = {"": id_name}
    for each in table.frame.schema:
        if each.name == id_name or not squeeze(each.name):
            continue
        if (other := seen.setdefault(squeeze(each.name), each.name)) != each.name:
            raise InputError(f'{table.name} has both "{other}" and "{each.name}". Rename or remove one.')
        chosen.append(as_text(each).alias(f"attribute_{squeeze(each.name)}"))
    return table.frame.select(chosen)


def select_kernel(table: Table, decimal: bool = False) -> DataFrame:
    if len(table.frame.columns) != 3:
        raise InputError(
            f"{table.name} has {len(table.frame.columns)} columns, but a kernel has three: id, id, similarity. "
            "Write a square matrix as one row per pair."
        )
    given, names = [squeeze(name) for name in table.frame.columns], ["first", "second"]
    names.insert(given.index(SIMILARITY) if SIMILARITY in given else 2, SIMILARITY)
    table = replace(table, frame=table.frame.toDF(*names))
    ids = [
        id_column(table, name, table.role.removesuffix("_kernel"), decimal).alias(name) for name in ("first", "second")
    ]
    return table.frame.select(*ids, number_column(table, "similarity").alias("similarity"))


def as_text(field: T.StructField) -> Column:
    values, kind = column(field.name), field.dataType
    if isinstance(kind, T.TimestampType):  # in UTC, whatever Spark's time zone
        zero = F.lit(0)
        return (F.expr(_EPOCH) + F.make_dt_interval(zero, zero, zero, values.cast("decimal(18, 6)"))).cast("string")
    if type(kind).__name__ == "VectorUDT":
        from pyspark.ml.functions import vector_to_array  # slow to import, and rarely needed

        values, kind = vector_to_array(values), T.ArrayType(T.DoubleType())
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.AtomicType):
        return F.array_join(values.cast("array<string>"), "|")
    if isinstance(kind, T.AtomicType) and not isinstance(kind, T.BinaryType):
        return values.cast("string")
    return F.lit(None).cast("string")
