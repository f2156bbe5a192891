"""The square root of a kernel supplied as a table of (id, id, similarity)."""

import logging
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from sparkcf.backends.backend import Shards
from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.arrays import Floats, Ints, Sparse, Strings
from sparkcf.core.limits import MOST_KERNEL_IDS
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.errors import InputError
from sparkcf.io.cells import parse_numbers

log = logging.getLogger(__name__)

MOST_IDS_HELD_WHOLE = 2000  # the driver decomposes such a kernel whole, at a cost of its size cubed
ROOT_WIDTH = 100  # the least, which the largest kernels get
_POWER_ROUNDS = 12  # at that width
_SAMPLED_PAIRS = 1000  # of each shard


@dataclass(frozen=True)
class KernelRoot:
    """`root @ root.T` is the repaired kernel."""

    vocabulary: Vocabulary
    root: Floats

    @property
    def ids(self) -> Strings:
        return self.vocabulary.ids

    def rows(self, ids: Strings) -> Floats:
        numbers = self.vocabulary.numbers(ids)
        rows = np.zeros((len(ids), self.root.shape[1]), np.float32)
        rows[numbers != UNKNOWN] = self.root[numbers[numbers != UNKNOWN]]
        return rows


NO_KERNEL = KernelRoot(Vocabulary(np.array([], object)), np.zeros((0, 0), np.float32))


def kernel_root(tables: Shards[ShardTables], name: str, seed: int) -> KernelRoot:
    """Returns the root of the kernel's leading directions, of which a small kernel keeps all."""
    ids = tables.reduce(np.union1d, _ids, name)
    if not len(ids):
        raise InputError(f"{name} is empty. Check the job that writes it.")
    if len(ids) > MOST_KERNEL_IDS:
        raise InputError(f"{name} has {len(ids):,} ids, past the limit of {MOST_KERNEL_IDS:,}. Use attributes instead.")
    with tables.map(_block, ids, name).cached() as listed:
        is_one_way = not listed.aggregate(_reverses_listed, listed.aggregate(_some_pairs))
        blocks = listed.map(_both_ways) if is_one_way else listed
        unlisted = 1.0 - listed.aggregate(_listed_diagonal)
        width = root_width(len(ids))
        if width == len(ids):  # power iteration would only find the same, less exactly
            whole = blocks.aggregate(lambda block: block).toarray() + np.diag(unlisted)
            asymmetry = np.linalg.norm(whole - whole.T) / 2 / max(np.linalg.norm(whole), 1e-30)
            spectrum, vectors = np.linalg.eigh((whole + whole.T) / 2)
        else:
            spectrum, vectors, asymmetry = _leading_directions(blocks, unlisted, width, seed)
    negative = -spectrum[spectrum < 0].sum() / max(np.abs(spectrum).sum(), 1e-30)
    if asymmetry > 1e-6:
        log.warning(f"{name} is asymmetric: averaging it with its transpose changed it by {asymmetry:.2%}.")
    if negative > 1e-6:
        log.warning(
            f"{name} is indefinite: its negative eigenvalues, {negative:.2%} of its spectrum, were clipped to 0."
        )
    kept = spectrum > 1e-9 * np.abs(spectrum).max()
    return KernelRoot(Vocabulary(ids), (vectors[:, kept] * np.sqrt(spectrum[kept])).astype(np.float32))


def root_width(ids: int) -> int:
    """Returns how many directions to keep. They fall off smoothly, so that a dense kernel's round costs no more."""
    affordable = MOST_IDS_HELD_WHOLE**3 // ids**2
    return min(ids, max(ROOT_WIDTH, affordable))


def _leading_directions(
    blocks: Shards[Sparse], unlisted: Floats, width: int, seed: int
) -> tuple[Floats, Floats, float]:
    """Returns the leading eigenvalues, their vectors and the asymmetry, by block power iteration on the shards."""
    rounds = max(2, _POWER_ROUNDS * ROOT_WIDTH // width)  # a wider basis misses less, and so needs fewer
    product = np.random.default_rng(seed).standard_normal((len(unlisted), width))
    for _ in range(rounds):
        basis = np.linalg.qr(product)[0]
        forward, backward = blocks.aggregate(_products, basis.astype(np.float32))
        product = (forward + backward) / 2 + unlisted[:, None] * basis
    spectrum, rotation = np.linalg.eigh(basis.T @ product)
    return spectrum, basis @ rotation, float(np.linalg.norm(forward - backward) / 2 / np.linalg.norm(product))


def _ids(shard: ShardTables, name: str) -> Strings:
    table = shard.tables.get("kernel")
    if table is None:
        return np.array([], object)
    ids = np.union1d(factorize(table["first"])[1], factorize(table["second"])[1])
    if "" in ids[:1]:
        raise InputError(f"{name} has a row with no id. Mend or drop the row.")
    return ids


def _block(shard: ShardTables, ids: Strings, name: str) -> Sparse:
    table = shard.tables.get("kernel")
    if table is None:
        return sp.csr_matrix((len(ids), len(ids)))
    similarity = parse_numbers(table["similarity"], f"the similarity column of {name}")
    if np.isnan(similarity).any():
        raise InputError(f"{name} has a similarity that is missing or not finite. Mend or drop the row.")
    vocabulary = Vocabulary(ids)
    first = _numbers(table.column(0), vocabulary)
    second = _numbers(table.column(1), vocabulary)
    _, once, pair = np.unique(first * len(ids) + second, return_index=True, return_inverse=True)
    differs = similarity != similarity[once][pair]
    if differs.any():
        example = f'"{ids[first[differs][0]]}", "{ids[second[differs][0]]}"'
        raise InputError(f"{name} lists the pair {example} twice, with different values. Keep one.")
    return sp.csr_matrix((similarity[once], (first[once], second[once])), (len(ids), len(ids)))


def _numbers(ids: pa.ChunkedArray, vocabulary: Vocabulary) -> Ints:
    codes, distinct = factorize(ids)
    return vocabulary.numbers(distinct)[codes]


def _some_pairs(block: Sparse) -> Sparse:
    """Returns a sample of the entries off the diagonal."""
    entries = block.tocoo()
    chosen = np.flatnonzero((entries.row != entries.col) & (entries.data != 0))
    chosen = chosen[:: len(chosen) // _SAMPLED_PAIRS + 1]
    return sp.csr_matrix((np.ones(len(chosen)), (entries.row[chosen], entries.col[chosen])), block.shape)


def _reverses_listed(block: Sparse, pairs: Sparse) -> int:
    return int(block.multiply(pairs.T).count_nonzero())


def _both_ways(block: Sparse) -> Sparse:
    """Returns the block of a table that lists each pair once, and so means it both ways. Averaging would halve it."""
    return (block + block.T - sp.diags(block.diagonal())).tocsr()


def _listed_diagonal(block: Sparse) -> Ints:
    entries = block.tocoo()
    return np.bincount(entries.row[entries.row == entries.col], minlength=block.shape[0])


def _products(block: Sparse, basis: Floats) -> tuple[Floats, Floats]:
    return block @ basis, block.T @ basis
