"""The batch commands' lists, for one request at a time."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.core.task import EVENTS
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.dataset.cleaning.events import is_unclear_new_kind
from sparkcf.errors import InputError, unknown_name
from sparkcf.live import blocks, fields
from sparkcf.live.bundle import Bundle, BundledUsers
from sparkcf.live.item_lookup import ItemLookup
from sparkcf.live.limits import MOST_EVENTS, MOST_IDS
from sparkcf.live.spellings import KeySpellings
from sparkcf.scoring.core.block import BASKETS, FOR_USERS, LATE_KEYS
from sparkcf.scoring.core.bound_rules import BoundRules
from sparkcf.scoring.core.cart_lists import cart_lists
from sparkcf.scoring.core.item_lists import ALIKE, TOGETHER, item_lists
from sparkcf.scoring.core.keyed_table import key_columns
from sparkcf.scoring.core.user_lists import user_lists

Id: TypeAlias = int | str
Listed: TypeAlias = list[dict[str, Any]]
_Column: TypeAlias = pa.Array | np.ndarray

_VISITOR = "visitor"  # the id of someone who has none; it is never looked up
_WARMING_USERS = 3


class Recommender:
    """Opens the folder that `sparkcf bundle` wrote, with no Spark. Threads can share one.

    It keeps the bundle that it opened, even after the next night replaces the folder. A pickle holds only the path.
    With `own_copy`, it checks all the users' rows at once and keeps a temporary copy of them.
    """

    def __init__(self, path: str | os.PathLike[str], *, own_copy: bool = False) -> None:
        self._folder = Path(path).absolute()
        self._bundle = Bundle.read(self._folder)
        self._users = BundledUsers(self._folder, self._bundle, own_copy)
        self._model = self._bundle.model
        self._catalogue = self._model.scorer.catalogue
        self._items = ItemLookup(self._catalogue, self._bundle.item_spellings)
        self._learnt_attributes = [attribute.name for attribute in self._model.scorer.user_encoding.attributes]
        self._key_columns = key_columns(self._bundle.rules.keyed)
        self._key_spellings = {name: KeySpellings(name, self._bundle.rules.keyed) for name in self._key_columns}
        self._items_are_numeric = _is_numeric(self._bundle.item_type)
        self._users_are_numeric = _is_numeric(self._bundle.manifest["data"]["narrowest_user_type"])
        self.version: str = self._bundle.manifest.get("version", "")  # the model's
        self.bundled = self._bundle.bundled  # when the bundle was made
        self._warm_up()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Recommender, (self._folder,)

    @property
    def unknown_items(self) -> int:
        """Returns how many ids it has passed over, in events and baskets and as pages."""
        return self._items.unknown_count

    def recommend(
        self,
        user: Id | None = None,
        events: Iterable[Id | Mapping[str, Any]] = (),
        basket: Iterable[Id] = (),
        attributes: Mapping[str, Any] | None = None,
        top_k: int = 10,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] = (),
        explain: bool = False,
    ) -> Listed:
        """Returns `item`, `rank` and `score` for a user or a visitor; with a `basket`, for what to add to it.

        An event is an item, or a dict with `item` and perhaps `timestamp`, `event`, `quantity` and `rating`.
        `attributes` are the user's. `allow` and `deny` are items, and add to the bundle's rules.
        With `explain`, each has `because` too.
        """
        top_k = fields.checked_top_k(top_k)
        explain = fields.checked_switch(explain, "explain")
        user_id = _VISITOR if user is None else fields.id_text(user, "user", self._users_are_numeric)
        in_basket = fields.id_texts(basket, "basket", MOST_EVENTS, self._items_are_numeric)
        cells = self._attributes(attributes)
        rules = self._rules(allow, deny)
        known_events = self._known_events(events)

        block = {} if user is None else self._rows_of(user_id)
        block |= blocks.event_tables(user_id, known_events)
        block |= blocks.attribute_tables(
            user_id, cells, self._learnt_attributes, self._key_columns, block.get(LATE_KEYS)
        )
        if in_basket:
            items = self._items.counting_unknown(in_basket)
            block[BASKETS] = blocks.basket_table(user_id, self._catalogue.ids[items[items != UNKNOWN]].tolist())
            (rows,) = cart_lists(self._model, block, replace(self._bundle.of_items, top_k=top_k), rules, explain)
            return self._listed(rows["item"], rows["score"], rows["because"] if explain else None)
        block[FOR_USERS] = blocks.one_row(user=user_id)
        (found,) = user_lists(self._model, block, replace(self._bundle.of_users, top_k=top_k), rules, explain)
        return self._listed(found.item_ids, found.lists.scores, found.because if explain else None)

    def similar(
        self,
        item: Id,
        relation: str = ALIKE,
        attributes: Mapping[str, Any] | None = None,
        top_k: int = 10,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] = (),
    ) -> Listed:
        """Returns the item's alternatives, or with `relation="together"` what is bought because of it.

        The list of an unknown item is empty.
        """
        request = replace(self._bundle.of_items, top_k=fields.checked_top_k(top_k))
        relation = fields.checked_choice(relation, "relation", (ALIKE, TOGETHER))
        cells = self._attributes(attributes)
        rules = self._rules(allow, deny)
        page = self._items.counting_unknown([fields.id_text(item, "item", self._items_are_numeric)])
        if page[0] == UNKNOWN:
            return []
        rules = replace(rules, general=replace(rules.general, max_repeats=None))  # a page has no history
        keys = pd.DataFrame([[cells.get(name) for name in self._key_columns]], columns=self._key_columns, dtype=object)
        variants = self._bundle.variants if relation == ALIKE else None
        rows = item_lists(self._model, page, keys, relation, request, rules, variants)
        return self._listed(rows["similar"], rows["score"])

    def _rows_of(self, user: str) -> dict[str, pa.Table]:
        rows = self._users.rows_of(user)
        if not rows and self._users.has_in_another_case(user):
            raise InputError(
                "user is unknown, but differs from a known one only by letter case. Spell it as the log does. "
                "If they are two, bundle with --set users.exact_ids=true."
            )
        return rows

    def _known_events(self, events: object) -> list[fields.Event]:
        checked = fields.checked_events(events, self._items_are_numeric)
        scorer = self._model.scorer
        for place, event in enumerate(checked):
            if event.rating is not None and scorer.task is EVENTS:
                raise InputError(f"events[{place}] has a rating, but this model learnt from events. Leave it out.")
            if event.rating is not None and scorer.scale.is_far(np.array([event.rating])).any():
                raise InputError(f"events[{place}].rating is {event.rating:g}, but the scale is {scorer.scale}.")
            if event.kind is not None and is_unclear_new_kind(event.kind, self._bundle.manifest):
                raise InputError(
                    f'events[{place}].event is "{event.kind[:60]}", which may or may not show interest. '
                    "Leave such events out, or say which with the setting kinds when you train the model."
                )
        numbers = self._items.counting_unknown([event.item for event in checked])
        ids = self._catalogue.ids
        return [event._replace(item=ids[number]) for event, number in zip(checked, numbers) if number != UNKNOWN]

    def _attributes(self, attributes: object) -> dict[str, str]:
        """Refuses a name that nothing reads only if a rule's column is missing, since it may be that one misspelt."""
        cells = fields.checked_attributes(attributes)
        known = {*self._key_columns, *self._learnt_attributes, *self._bundle.rules.stored_columns}
        unknown = sorted(cells.keys() - known)
        if unknown and not cells.keys() >= set(self._key_columns):
            raise unknown_name("name in attributes,", unknown[0][:40], known)
        for name in cells.keys() & self._key_spellings.keys():
            self._key_spellings[name].require_same(cells[name])
        return cells

    def _rules(self, allow: object, deny: object) -> BoundRules:
        rules = self._bundle.rules
        general = rules.general
        if allow is not None:
            allowed = fields.id_texts(allow, "allow", MOST_IDS, self._items_are_numeric)
            general = replace(general, allowed=(self._items.allowed(allowed),))
        denied = fields.id_texts(deny, "deny", MOST_IDS, self._items_are_numeric)
        if denied:
            general = replace(general, denied=(self._items.denied(denied),))
        return replace(rules, general=general)

    def _listed(self, items: _Column, scores: _Column, because: _Column | None = None) -> Listed:
        rows = [
            {"item": item, "rank": rank, "score": score}
            for rank, (item, score) in enumerate(zip(self._as_trained(items), scores.tolist()), 1)
        ]
        if because is None:
            return rows
        return [row | {"because": item} for row, item in zip(rows, self._as_trained(because))]

    def _as_trained(self, ids: _Column) -> list[Id | None]:
        return [int(text) if text and self._items_are_numeric else text for text in ids.tolist()]

    def _warm_up(self) -> None:
        """Builds the tables that are made on first use, so that no request waits and forked workers share them."""
        item = self._catalogue.ids[0]
        for user in (*islice(self._users, _WARMING_USERS), None):
            self.recommend(user, events=[item])
        self.recommend()
        self.recommend(basket=[item])
        self.similar(item, ALIKE)
        self.similar(item, TOGETHER)


def _is_numeric(spark_type: str) -> bool:
    """Says whether every id of this type is a whole number, in its plain spelling."""
    return spark_type.endswith("int") or spark_type in ("float", "double")
