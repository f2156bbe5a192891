"""The column that holds a table's users or items, and which of its values are no id."""

import re
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.errors import InputError
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.decimal_ids import plain_decimal
from sparkcf.io.expressions import column, refuse
from sparkcf.io.roles import Side
from sparkcf.io.table import Table
from sparkcf.io.values import NEVER_IDS, NULLS_IN_TEXT


@dataclass(frozen=True)
class IdColumn:
    table: Table
    name: str
    side: Side
    decimal: bool = False  # whether the training table held these ids as decimals

    @classmethod
    def of(cls, table: Table, names: ColumnNames, side: Side) -> "IdColumn":
        return cls(table, names.require(table, side), side, side in names.decimal)

    @property
    def ids(self) -> Column:
        """Returns the ids, and null where a row has none. Integers stay so, being faster to ship; others are text."""
        ids = self._spelt
        missing = self._declared_missing
        if not isinstance(self.type, T.StringType | T.DecimalType | T.NullType):
            numbers = [int(each) for each in missing if re.fullmatch(r"-?\d{1,18}", each)]
            return F.when(~ids.isin(numbers), ids) if numbers else ids
        is_id = ~ids.isin("", *self._placeholders)
        if missing:
            is_id &= ~F.lower(ids).isin(missing)
        return F.when(is_id, ids)

    @property
    def placeholder(self) -> Column | None:
        """Returns the ids that are taken for none though nobody said so, or None if there can be none such."""
        usual = [each for each in self._placeholders if each.lower() not in self._declared_missing]
        return F.when(self._text.isin(usual), self._text) if usual and self.type == T.StringType() else None

    @property
    def is_declared_missing(self) -> Column:
        return F.coalesce(F.lower(self._spelt.cast("string")).isin(self._declared_missing), F.lit(False))

    @property
    def type(self) -> T.DataType:
        return self.table.frame.schema[self.name].dataType

    @property
    def _declared_missing(self) -> list[str]:
        """Returns the ids that were declared none for this side. `user:0` is none among the users alone."""
        declared = (each.lower().removeprefix(f"{self.side}:") for each in self.table.options.missing_ids or ())
        return [each for each in declared if not each.startswith(("user:", "item:"))]

    @property
    def _placeholders(self) -> list[str]:
        """Returns the usual spellings of no id. A rule's items and a request's ids have none: any may be real."""
        role = self.table.role
        has_them = role.has_interactions or role.has_attributes or (role.is_rule and self.side == "user")
        if not has_them or self.table.options.missing_ids == []:
            return []
        usual = list(NEVER_IDS)
        if self.table.is_text:
            usual += NULLS_IN_TEXT
        return sorted({spelt for each in usual for spelt in (each, each.lower(), each.upper(), each.title())})

    @property
    def _text(self) -> Column:
        text = column(self.name).cast("string")
        return F.trim(text) if self.table.options.trim_ids else text

    @property
    def _spelt(self) -> Column:
        kind = self.type
        ids = column(self.name)
        where = f'column "{self.name}" of {self.table.name}'
        if isinstance(kind, T.IntegralType):
            return ids
        if isinstance(kind, T.FloatType | T.DoubleType):
            # A whole number in a float column is what pandas makes of integers with a gap.
            exact = (ids == F.floor(ids)) & (F.abs(ids) < (2**24 if isinstance(kind, T.FloatType) else 2**53))
            refused = refuse(f"{where} holds {{}}, which is no exact id. Store ids as integers or text.", ids)
            return F.when(ids.isNull() | F.isnan(ids), None).when(exact, ids.cast("long")).otherwise(refused)
        if isinstance(kind, T.StringType | T.DecimalType | T.NullType):
            is_whole = self.decimal or self.table.options.whole_ids or isinstance(kind, T.DecimalType)
            return plain_decimal(self._text) if is_whole else self._text
        if isinstance(kind, T.BinaryType):
            raise InputError(
                f"{where} holds bytes that are neither {self.table.options.encoding} text nor keys of one length. "
                f"If they are text, name its encoding: --set {self.table.role}.encoding=ISO-8859-1 (or windows-1252). "
                "If not, store them as hexadecimal text."
            )
        raise InputError(f"{where} is {kind.simpleString()}. Ids must be integers or text.")


def id_values(table: Table, names: ColumnNames, side: Side) -> Column:
    return IdColumn.of(table, names, side).ids
