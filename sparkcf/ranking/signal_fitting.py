"""Building the signals on the executors: first without the held-out rows, and then with them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.holdout import Holdout
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.spectrum import Spectrum, SpectrumSums, spectrum_sums
from sparkcf.ranking.cooccurrence import SequenceShard, fit_links
from sparkcf.ranking.histories import Sequences
from sparkcf.ranking.regression import fit_regression
from sparkcf.ranking.signals import TAIL, TEXT, Attributes, Niche, Own, Signal

_NICHE_RANK, _NICHE_ROUNDS, _NICHE_POWER = 256, 4, 0.5
# Its cost on the driver and the network is the catalogue times its rank, and each direction needs some pairs.
_MOST_NICHE_CELLS, _ITEMS_PER_DIRECTION = 16_000_000, 8


def possible_signals(dataset: Dataset) -> list[str]:
    possible = {
        "niche": _niche_rank(dataset) >= 16,
        "neighbours": True,
        TAIL: dataset.has_tail,
        "regression": True,
        "sequels": dataset.clock.ordered,
        "attributes": not dataset.tag_encoding.is_word.all(),
        TEXT: dataset.tag_encoding.is_word.any(),
        "own": dataset.settings.repeats,
    }
    return [name for name in possible if possible[name]]


def fit_signals(
    dataset: Dataset, names: Collection[str], holdout: Holdout, counts: Floats, niche: Spectrum | None = None
) -> tuple[dict[str, Signal], Spectrum | None]:
    """From the rows outside the holdout, whose pairs `counts` counts. An earlier niche spectrum saves rounds."""
    signals: dict[str, Signal] = {"own": Own()}
    with dataset.shards.map(_sequences, holdout, dataset.items.vocabulary.hashes).cached() as shards:
        if "niche" in names:
            niche = _niche_spectrum(shards, counts[: dataset.head], _niche_rank(dataset), holdout.seed, niche)
            signals["niche"] = Niche.of(niche, _NICHE_RANK)
        if {"neighbours", TAIL, "regression", "sequels"} & set(names):
            signals |= (links := fit_links(shards, counts, dataset.head, "sequels" in names))
        if "regression" in names:
            signals["regression"] = fit_regression(shards, links["neighbours"], float(counts[: dataset.head].sum()))
    for name in {"attributes", TEXT} & set(names):
        read = np.flatnonzero(dataset.tag_encoding.is_word == (name == TEXT))
        signal = Attributes.of(dataset.items.tags, dataset.tag_encoding.sorts, counts, read)
        signals[name] = signal.favouring_the_distinctive() if name == TEXT else signal
    return {name: signals[name] for name in names}, niche


def _niche_rank(dataset: Dataset) -> int:
    smaller_side = min(dataset.summary["rated_items"], dataset.summary["raters"], dataset.head)
    return min(_NICHE_RANK + 16, _MOST_NICHE_CELLS // dataset.head, smaller_side // _ITEMS_PER_DIRECTION)


def _niche_spectrum(
    shards: Shards[SequenceShard], counts: Floats, rank: int, seed: int, start: Spectrum | None
) -> Spectrum:
    spectrum = replace(start, counts=counts) if start else Spectrum.random(counts, rank, seed, _NICHE_POWER)
    for _ in range(2 if start else _NICHE_ROUNDS):
        spectrum = spectrum.after_round(shards, _niche_sums)
    return spectrum


def _niche_sums(shard: SequenceShard, block: Floats) -> SpectrumSums:
    return spectrum_sums(shard.sequences.pairs, block, _NICHE_POWER)


def _sequences(shard: UserShard, holdout: Holdout, item_hashes: Ints) -> SequenceShard:
    history, hashes = shard.users.history, hash_ids(shard.users.ids)
    past = history.kept(~holdout.rows(history, hashes, item_hashes))
    return SequenceShard(shard.index, Sequences.of(past, hashes)[0], np.asarray(holdout.draws(hashes)))
