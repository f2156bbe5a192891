"""The leading directions of who saw what, by block power iteration."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkcf.backends.backend import S, Shards
from sparkcf.core.arrays import Floats
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics import sparse
from sparkcf.core.numerics.quantising import in_steps, rounded

_HALF_SHRUNK_DIRECTION = 25
_ROUNDED_FROM_PAIRS, _SUM_STEP = 1_500_000, 1 / 64  # of the probe's typical entry


class Probe(NamedTuple):
    block: Floats
    step: float | None  # that the sums are rounded to


class SpectrumSums(NamedTuple):
    product: Floats
    rater_weights: Floats


@dataclass(frozen=True)
class Spectrum:
    """Of N = rows^-power S columns^-power, where S is 1 for each pair. N'N is close to V diag(squares) V'."""

    vectors: Floats  # V: (items, directions)
    squares: Floats
    counts: Floats
    rater_weights: Floats  # per item, the sum over its users of count^-1/2
    power: float = 0.25

    @classmethod
    def random(cls, counts: Floats, rank: int, seed: int, power: float = 0.25) -> "Spectrum":
        width = min(rank, len(counts))
        start = np.random.default_rng(seed).standard_normal((len(counts), width), np.float32)
        if width == len(counts):  # every direction is kept, so the result is exact
            start = np.eye(width, dtype=np.float32)
        start *= np.sqrt(counts, dtype=np.float32)[:, None] if power < 0.5 else counts[:, None] > 0
        return cls(start, np.ones(width), counts, np.zeros(len(counts)), power)

    @property
    def column_scale(self) -> Floats:
        return np.maximum(self.counts, 1).astype(np.float32)[:, None] ** self.power

    def list_factors(self) -> tuple[Floats, Floats]:
        """To sum over a history, and to multiply that sum by. The weaker directions count for less."""
        half = self.squares[min(_HALF_SHRUNK_DIRECTION, len(self.squares), (self.counts > 0).sum() // 4 + 1) - 1]
        shrunk = self.vectors * (self.squares / np.hypot(self.squares, half))
        return shrunk / self.column_scale, shrunk * self.column_scale

    def probe(self) -> Floats:
        return self.vectors / self.column_scale

    def probe_to_send(self) -> Probe:
        """Any probe near the vectors serves as well, so on large data it is rounded, and so are the sums."""
        if self.counts.sum() < _ROUNDED_FROM_PAIRS:
            return Probe(self.probe(), None)
        block = rounded(self.probe())
        return Probe(block, _SUM_STEP * float(np.sqrt(np.mean(np.square(block)))))

    def after_round(self, shards: Shards[S], sums: Callable[[S, Probe], SpectrumSums]) -> "Spectrum":
        probe = self.probe_to_send()
        return self.refined(probe, shards.sending(probe.block).aggregate(sums, probe))

    def refined(self, probe: Probe, sums: SpectrumSums) -> "Spectrum":
        """The Nystrom approximation from the probe's `spectrum_sums`, which is worth half a power step more."""
        product = (sums.product / self.column_scale).astype(np.float64)
        inner, rotation = np.linalg.eigh(
            (self.vectors if probe.step is None else probe.block * self.column_scale).T @ product
        )
        kept = inner > 1e-5 * inner.max()
        whiten = rotation[:, kept] / np.sqrt(inner[kept])
        squares, rotation = np.linalg.eigh(whiten.T @ (product.T @ product) @ whiten)
        vectors = (product @ (whiten @ rotation / np.sqrt(squares))[:, ::-1]).astype(np.float32)
        return replace(
            self, vectors=vectors, squares=squares[::-1].astype(np.float32), rater_weights=sums.rater_weights
        )


def spectrum_sums(pairs: Interactions, probe: Probe, power: float = 0.25) -> SpectrumSums:
    """S' rows^-2power S block, and S' rows^-1/2, for one shard's rows. S has a column for each row of the block."""
    pairs = pairs.leading(len(block := probe.block))
    seen, counts = pairs.pattern(), np.maximum(pairs.counts, 1)
    image = counts.astype(np.float32)[:, None] ** (-2 * power) * sparse.product(seen, block)
    product = sparse.product(seen.T, image)
    return SpectrumSums(in_steps(product, probe.step) if probe.step else product, seen.T @ counts**-0.5)
