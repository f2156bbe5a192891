"""The types of those table options that are needed where there is no Spark."""

from typing import TypeAlias, TypedDict

AttributeKind: TypeAlias = str | list[float]  # such as "set"; or the edges of a number's bins


class RememberedOptions(TypedDict, total=False):
    """A training table's options that the manifest keeps. Later tables have them too, unless they give their own."""

    unrated: list[str]
    missing_ids: list[str]
    ignore: list[str]
    item_separator: str
    decimal: str
    trim_ids: bool
