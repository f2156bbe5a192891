"""Known ids that a request spells in another way. Taken for new ones, they would slip past the rules."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.vocabulary import hash_ids
from sparkcf.errors import InputError
from sparkcf.features.keys import key_texts
from sparkcf.io.names import squeeze
from sparkcf.scoring.core.keyed_table import KeyedTable

_ZERO_DECIMALS = re.compile(r"[.,]0+$")
_BETWEEN_MEMBERS = re.compile(r"[|,;/]")


def loosely(text: str) -> str:
    """Returns the text without what a spreadsheet or a person changes: letter case, signs, and a number's zeros."""
    return squeeze(_ZERO_DECIMALS.sub("", text)).lstrip("0")


class ItemSpellings(NamedTuple):
    hashes: Ints  # of the items' loose spellings, sorted
    items: Ints

    @classmethod
    def of(cls, ids: Strings) -> "ItemSpellings":
        hashes = hash_ids(np.array(list(map(loosely, ids)), object))
        order = np.argsort(hashes)
        return cls(hashes[order], order.astype(np.int32))

    def like(self, ids: Strings) -> list[Ints]:
        """Returns, for each id, the items that are loosely spelt the same."""
        if not len(ids):
            return []
        hashes = hash_ids(np.array(list(map(loosely, ids)), object))
        starts = self.hashes.searchsorted(hashes, "left")
        ends = self.hashes.searchsorted(hashes, "right")
        return [self.items[start:end] for start, end in zip(starts, ends)]


class KeySpellings:
    """The values that the rules have in one key column."""

    def __init__(self, name: str, tables: list[KeyedTable]) -> None:
        self._name = name
        self._by_loose: dict[str, set[str]] = defaultdict(set)
        for text in key_texts(pd.concat([table.keys[name] for table in tables if name in table.keys])):
            if loosely(text):
                self._by_loose[loosely(text)].add(text)

    def require_same(self, cell: str) -> None:
        """Refuses a value, or a member of it, that differs from a rule's only in its signs or zeros."""
        for value in (*_BETWEEN_MEMBERS.split(cell), cell):
            text = _ZERO_DECIMALS.sub("", value.strip(" []'\"").lower())
            alike = self._by_loose.get(loosely(text))
            if alike and text not in alike and value.strip().lower() not in alike:
                raise InputError(
                    f'attributes.{self._name} has "{text[:60]}" where the rules have "{min(alike)}". '
                    "Spell it as they do."
                )
