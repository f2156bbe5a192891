"""Writing down what a model folder holds of a class."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

C = TypeVar("C", bound=type)


class StoredForm(NamedTuple):
    kind: str
    cls: type
    attributes: dict[str, str]  # by their stored names


# The only classes that a file can name.
STORED_FORMS: dict[str, StoredForm] = {}


def stored(kind: str, names: str, **renamed: str) -> Callable[[C], C]:
    """The kind and the names are the stored format, and never change. A name that is added needs a default.

    Each name is an attribute and an argument of the class. When an attribute is renamed, say `stored_name="new_name"`.
    """

    def register(cls: C) -> C:
        STORED_FORMS[kind] = StoredForm(kind, cls, {name: name for name in names.split()} | renamed)
        return cls

    return register
