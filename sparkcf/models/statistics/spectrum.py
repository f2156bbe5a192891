"""The leading directions of who saw what, by block power iteration."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkcf.backends.backend import S, Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.budgets import Budgets
from sparkcf.core.holdout import mixed
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics import sparse
from sparkcf.models.transport import Transport

_USUAL_POWER = 0.25
_HALF_SHRUNK_DIRECTION = 25
# Any probe near the vectors serves as well as they do, so it can travel in few bits.
_PROBE_BITS = 8
_SUM_STEP = 1 / 64  # of the probe's typical entry


class SpectrumSums(NamedTuple):
    product: Floats
    rater_weights: Floats


@dataclass(frozen=True)
class Spectrum:
    """The spectrum of N = rows^-power S columns^-power, where S is 1 for each pair.

    N'N is close to V diag(squares) V'.
    """

    vectors: Floats  # V: (items, directions)
    squares: Floats
    counts: Floats
    rater_weights: Floats  # per item, the sum over its users of count^-1/2
    power: float = _USUAL_POWER

    @classmethod
    def random(cls, counts: Floats, rank: int, seed: int) -> "Spectrum":
        """Returns a random block for the first round to multiply."""
        shape = len(counts), min(rank, len(counts))
        return cls._start(counts, np.random.default_rng(seed).standard_normal(shape, np.float32), _USUAL_POWER)

    @classmethod
    def by_ids(cls, counts: Floats, rank: int, item_hashes: Ints, power: float = _USUAL_POWER) -> "Spectrum":
        """Returns a block of signs, in which each item's row follows from its id.

        The weak directions never settle, and so remember their start. With this one, neither a new item nor another
        seed moves the lists through them.
        """
        width = min(rank, len(counts))
        words = [mixed(item_hashes[: len(counts)], np.zeros(1, np.uint64), word) for word in range(width // 64 + 1)]
        bits = np.unpackbits(np.column_stack(words).view(np.uint8), axis=1, count=width)
        return cls._start(counts, 2 * bits.astype(np.float32) - 1, power)

    @classmethod
    def _start(cls, counts: Floats, start: Floats, power: float) -> "Spectrum":
        width = start.shape[1]
        if width == len(counts):  # every direction is kept, so the result is exact
            start = np.eye(width, dtype=np.float32)
        start *= np.sqrt(counts, dtype=np.float32)[:, None] if power < 0.5 else counts[:, None] > 0
        return cls(start, np.ones(width), counts, np.zeros(len(counts)), power)

    @property
    def column_scale(self) -> Floats:
        return np.maximum(self.counts, 1).astype(np.float32)[:, None] ** self.power

    def list_factors(self) -> tuple[Floats, Floats]:
        """Returns the rows to sum over a history, and those to multiply that sum by.

        The weaker directions count for less.
        """
        place = min(_HALF_SHRUNK_DIRECTION, len(self.squares), (self.counts > 0).sum() // 4 + 1)
        half = self.squares[place - 1]
        shrunk = self.vectors * (self.squares / np.hypot(self.squares, half))
        return shrunk / self.column_scale, shrunk * self.column_scale

    def probe(self) -> Floats:
        """Returns the block that the next round multiplies by the pairs."""
        return self.vectors / self.column_scale

    def after_round(self, shards: Shards[S], sums: Callable[[S, Floats], SpectrumSums], budgets: Budgets) -> "Spectrum":
        """Returns the spectrum after one power step. `sums` gives a shard's `spectrum_sums` of a probe."""
        probe = self.probe()
        transport = probe_transport(probe, "product", budgets)
        total = transport.aggregate(shards, sums, probe, tables=[probe])
        return self.refined(transport.as_sent(probe), total)

    def refined(self, probe: Floats, sums: SpectrumSums) -> "Spectrum":
        """Returns the Nystrom approximation from the probe's sums, which is worth half a power step more."""
        product = (sums.product / self.column_scale).astype(np.float64)
        inner, rotation = np.linalg.eigh((probe * self.column_scale).T @ product)
        kept = inner > 1e-5 * inner.max()
        whiten = rotation[:, kept] / np.sqrt(inner[kept])
        squares, rotation = np.linalg.eigh(whiten.T @ (product.T @ product) @ whiten)
        vectors = product @ (whiten @ rotation / np.sqrt(squares))[:, ::-1]
        return replace(
            self,
            vectors=vectors.astype(np.float32),
            squares=squares[::-1].astype(np.float32),
            rater_weights=sums.rater_weights,
        )


def probe_transport(probe: Floats, product_name: str, budgets: Budgets) -> Transport:
    """Returns how a probe travels, and its product, which a shard's result holds under this name."""
    typical_entry = float(np.sqrt(np.mean(np.square(probe))))
    return Transport(_PROBE_BITS, _SUM_STEP * typical_entry, (product_name,), budgets.spare_bits)


def spectrum_sums(pairs: Interactions, probe: Floats, power: float = _USUAL_POWER) -> SpectrumSums:
    """Returns S' rows^-2power S probe and S' rows^-1/2 for one shard. S has a column for each row of the probe."""
    pairs = pairs.leading(len(probe))
    seen = pairs.pattern()
    counts = np.maximum(pairs.counts, 1)
    image = counts.astype(np.float32)[:, None] ** (-2 * power) * sparse.product(seen, probe)
    return SpectrumSums(sparse.product(seen.T, image), seen.T @ counts**-0.5)
