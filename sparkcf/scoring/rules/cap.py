"""From `--cap COLUMN=N` and the items' raw values to what the rankers need."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Sparse
from sparkcf.core.limits import MOST_TOP_K
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.errors import InputError
from sparkcf.features.encoding import Attribute
from sparkcf.features.separators import separator_of
from sparkcf.features.words import plain_text
from sparkcf.io.names import squeeze
from sparkcf.ranking.rules.rules import Caps
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.item_values import ItemValues, filled_sample
from sparkcf.scoring.rules.rule import DriverRules, Rule


def _parse(groups: list[list[str]]) -> dict[str, int]:
    """Returns the caps by column. A flag beats the config file's cap on the same column."""
    return {name: count for texts in groups for name, count in _parse_group(texts).items()}


def _parse_group(texts: Sequence[str]) -> dict[str, int]:
    caps: dict[str, int | str] = {}
    for text in texts:
        name, equals, count = text.rpartition("=")
        name = name.strip()
        count = count.strip()
        if not (name and equals) or name in caps:
            raise InputError(f'--cap takes COLUMN=N, such as brand=2, once for each column, and not "{text}".')
        caps[name] = int(count) if count.isdecimal() else count
    return _checked(caps)


def _checked(caps: object) -> dict[str, int]:
    if not isinstance(caps, Mapping | None):
        raise InputError(f'cap is {caps!r}, but must be a dict such as {{"brand": 2}}.')
    checked = {}
    for name, count in (caps or {}).items():
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
            raise InputError(
                f'the cap on "{name}" is {count!r}, but must be a whole number, at least 1. To bar items, use --deny.'
            )
        checked[name] = int(count)
    return checked


def _apply(job: Job, caps: Mapping[str, int], rules: DriverRules) -> None:
    if not _checked(caps):
        return
    items = ItemValues(job)
    columns = items.columns([squeeze(name) for name in caps])
    blocks = []
    limits = []
    for name, count in caps.items():
        if squeeze(name) not in columns:
            raise items.lacking("--cap", name)
        members = _members(job, items, squeeze(name), columns[squeeze(name)])
        if not members.nnz:
            raise InputError(f'no item of the model has a value of "{name}" to cap. Give them with --items.')
        blocks.append(members[:, members.getnnz(0) > count])  # a rarer value can never be full
        limits.append(np.full(blocks[-1].shape[1], min(count, MOST_TOP_K + 1)))
    rules.caps = Caps(sp.hstack(blocks, "csr"), np.concatenate(limits))


def _members(job: Job, items: ItemValues, name: str, text: pd.Series) -> Sparse:
    """Returns an (items, values) matrix, from a column's text by id."""
    kind = items.kind(name, text)
    text = plain_text(text)
    if kind == "set":
        trained = items.trained.get(name)
        separator = trained.separator if trained and trained.kind == "set" else separator_of(filled_sample(text))
        attribute = Attribute(name, "set", separator=separator)
    elif kind == "path":  # it counts whole, or else its root would fill every list
        attribute = Attribute(name, "set")
    else:
        attribute = Attribute(name, "category")
    parts = attribute.parts(text.reset_index(drop=True))
    numbers = job.scorer.catalogue.numbers(text.index.to_numpy())[parts.index]
    codes, distinct = pd.factorize(parts)
    known = numbers != UNKNOWN
    shape = (len(job.scorer.catalogue), len(distinct))
    return sp.csr_matrix((np.ones(known.sum(), np.float32), (numbers[known], codes[known])), shape)


CAP = Rule(
    "COLUMN=N",
    "at most N items of a list share a value of this attribute; it can be repeated",
    "genres=1",
    _parse,
    _apply,
)
