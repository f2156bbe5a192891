"""The square root of a kernel supplied as a table of (id, id, similarity)."""

import logging
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparkcf.arrays import Floats, Ints, Sparse, Strings
from sparkcf.data.limits import MOST_KERNEL_IDS
from sparkcf.data.ratings import parse_numbers
from sparkcf.data.users import places
from sparkcf.engine.parcels import Parcel, factorize
from sparkcf.engine.shards import Shards
from sparkcf.errors import InputError

log = logging.getLogger(__name__)

MOST_IDS_HELD_WHOLE = 2000
ROOT_WIDTH = 100
_POWER_ROUNDS = 12


@dataclass(frozen=True)
class KernelRoot:
    """`root @ root.T` is the repaired kernel."""

    ids: Strings
    root: Floats

    def rows(self, ids: Strings) -> Floats:
        found = places(self.ids, ids)
        rows = np.zeros((len(ids), self.root.shape[1]), np.float32)
        rows[found >= 0] = self.root[found[found >= 0]]
        return rows


NO_KERNEL = KernelRoot(np.array([], object), np.zeros((0, 0), np.float32))


def kernel_root(parcels: Shards, name: str, seed: int) -> KernelRoot:
    """Exact for a small kernel; for a large one, its leading directions by block power iteration on the shards."""
    ids = parcels.total(_ids, name, combine=np.union1d)
    if not len(ids):
        raise InputError(f"{name} is empty. Check the job that writes it.")
    if len(ids) > MOST_KERNEL_IDS:
        raise InputError(f"{name} has {len(ids):,} ids, past the limit of {MOST_KERNEL_IDS:,}. Use attributes instead.")
    with parcels.map(_block, ids, name) as blocks:
        unlisted = 1.0 - blocks.total(_listed_diagonal)
        if len(ids) <= MOST_IDS_HELD_WHOLE:
            whole = blocks.total(lambda block: block).toarray() + np.diag(unlisted)
            asymmetry = np.linalg.norm(whole - whole.T) / 2 / max(np.linalg.norm(whole), 1e-30)
            spectrum, vectors = np.linalg.eigh((whole + whole.T) / 2)
        else:
            spectrum, vectors, asymmetry = _leading_directions(blocks, unlisted, seed)
    negative = -spectrum[spectrum < 0].sum() / max(np.abs(spectrum).sum(), 1e-30)
    if asymmetry > 1e-6:
        log.warning(f"{name} is asymmetric: averaging it with its transpose changed it by {asymmetry:.2%}.")
    if negative > 1e-6:
        log.warning(
            f"{name} is indefinite: its negative eigenvalues, {negative:.2%} of its spectrum, were clipped to 0."
        )
    kept = spectrum > 1e-9 * np.abs(spectrum).max()
    return KernelRoot(ids, (vectors[:, kept] * np.sqrt(spectrum[kept])).astype(np.float32))


def _leading_directions(blocks: Shards, unlisted: Floats, seed: int) -> tuple[Floats, Floats, float]:
    product = np.random.default_rng(seed).standard_normal((len(unlisted), ROOT_WIDTH))
    for _ in range(_POWER_ROUNDS):
        basis = np.linalg.qr(product)[0]
        forward, backward = blocks.total(_products, basis.astype(np.float32))
        product = (forward + backward) / 2 + unlisted[:, None] * basis
    spectrum, rotation = np.linalg.eigh(basis.T @ product)
    return spectrum, basis @ rotation, float(np.linalg.norm(forward - backward) / 2 / np.linalg.norm(product))


def _ids(parcel: Parcel, name: str) -> Strings:
    table = parcel.tables.get("kernel")
    if table is None:
        return np.array([], object)
    ids = np.union1d(factorize(table["first"])[1], factorize(table["second"])[1])
    if "" in ids[:1]:
        raise InputError(f"{name} has a row with no id. Mend or drop the row.")
    return ids


def _block(parcel: Parcel, ids: Strings, name: str) -> Sparse:
    table = parcel.tables.get("kernel")
    if table is None:
        return sp.csr_matrix((len(ids), len(ids)))
    similarity = parse_numbers(table["similarity"], f"the similarity column of {name}")
    if np.isnan(similarity).any():
        raise InputError(f"{name} has a similarity that is missing or not finite. Mend or drop the row.")
    first, second = (places(ids, distinct)[codes] for codes, distinct in map(factorize, table.columns[:2]))
    _, once, pair = np.unique(first * len(ids) + second, return_index=True, return_inverse=True)
    if (differs := similarity != similarity[once][pair]).any():
        example = f'"{ids[first[differs][0]]}", "{ids[second[differs][0]]}"'
        raise InputError(f"{name} lists the pair {example} twice, with different values. Keep one.")
    return sp.csr_matrix((similarity[once], (first[once], second[once])), (len(ids), len(ids)))


def _listed_diagonal(block: Sparse) -> Ints:
    entries = block.tocoo()
    return np.bincount(entries.row[entries.row == entries.col], minlength=block.shape[0])


def _products(block: Sparse, basis: Floats) -> tuple[Floats, Floats]:
    return block @ basis, block.T @ basis
