"""From the item ids of a request to their numbers in the catalogue."""

import threading

import numpy as np

from sparkcf.core.arrays import Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.live.spellings import ItemSpellings
from sparkcf.ranking.rules.rules import ItemSets


class ItemLookup:
    def __init__(self, catalogue: Vocabulary, spellings: ItemSpellings) -> None:
        self._catalogue = catalogue
        self._spellings = spellings
        self._counting = threading.Lock()
        self.unknown_count = 0

    def counting_unknown(self, ids: list[str]) -> Ints:
        """Returns each id's number or `UNKNOWN`, and counts the unknown ones."""
        numbers = self._numbers(ids)
        with self._counting:
            self.unknown_count += int((numbers == UNKNOWN).sum())
        return numbers

    def allowed(self, ids: list[str]) -> ItemSets:
        return self._item_set(self._numbers(ids))

    def denied(self, ids: list[str]) -> ItemSets:
        """An unknown id bars whatever is loosely spelt the same. That does less harm than to list what has sold out."""
        numbers = self._numbers(ids)
        alike = self._spellings.like(np.array(ids, object)[numbers == UNKNOWN])
        return self._item_set(np.concatenate([numbers, *alike]))

    def _numbers(self, ids: list[str]) -> Ints:
        """As in the batch commands' late rows, an id that differs from just one item's by letter case is that one."""
        given = np.array(ids, object)
        numbers = self._catalogue.numbers(given)
        unknown = np.flatnonzero(numbers == UNKNOWN)
        for place, alike in zip(unknown, self._spellings.like(given[unknown])):
            twins = [item for item in alike if self._catalogue.ids[item].lower() == given[place].lower()]
            if len(twins) == 1:
                numbers[place] = twins[0]
        return numbers

    def _item_set(self, numbers: Ints) -> ItemSets:
        items = np.unique(numbers[numbers != UNKNOWN])
        pairs = Interactions.events(np.array([0, len(items)], np.int32), items, len(self._catalogue))
        return ItemSets.per_query(pairs.pattern())
