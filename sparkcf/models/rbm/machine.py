"""The machine's equations. Hidden units are centred on 1/2 and label units on their rates.

The weight between level k of a column and a hidden unit is `basis[k] @ weights.rating[column]`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import dense_rows, product
from sparkcf.core.scale import Scale
from sparkcf.core.stored import stored
from sparkcf.models.rbm import loops
from sparkcf.models.rbm.cases import Cases
from sparkcf.models.rbm.offsets import OffsetSolver
from sparkcf.models.rbm.units import LabelUnits, softmax_columns


@stored("rbm.weights", "rating label hidden")
class Weights(NamedTuple):
    rating: Floats  # (columns, directions, hidden)
    label: Floats  # (units, hidden)
    hidden: Floats


@stored("rbm.architecture", "scale basis labels level_logits column_logits")
@dataclass(frozen=True)
class Architecture:
    scale: Scale
    basis: Floats  # (levels, directions)
    labels: LabelUnits
    level_logits: Floats  # of a column with no ratings
    column_logits: Floats  # (columns, levels)


def hidden_drive(weights: Weights, architecture: Architecture, cases: Cases) -> Floats:
    """Returns the logit of p(h = 1 | ratings, labels) as (cases, hidden): equations 19 (items) and 24 (users)."""
    drive = weights.hidden + _rating_drive(weights.rating, architecture, cases.ratings)
    for part in chunks(len(cases), 4096):
        drive[part] += architecture.labels.centred(dense_rows(cases.labels, part))[0] @ weights.label
    return drive


def case_states(weights: Weights, architecture: Architecture, cases: Cases, with_offsets: bool) -> Floats:
    """Returns each case's offsets, and then its hidden drive."""
    offsets = np.zeros((len(cases), len(architecture.basis)), np.float32)
    if with_offsets:
        offsets = OffsetSolver.of(architecture.scale).for_rows(cases.ratings, architecture.column_logits)
    return np.hstack([offsets, hidden_drive(weights, architecture, cases)])


def _rating_drive(weights: Floats, architecture: Architecture, ratings: Sparse) -> Floats:
    columns, directions, hidden = weights.shape
    units = ratings.indices[:, None] * directions + np.arange(directions, dtype=np.int32)
    values = architecture.basis.take(architecture.scale.level_of(ratings.data), 0)
    shape = (ratings.shape[0], columns * directions)
    matrix = sp.csr_matrix((values.ravel(), units.ravel(), ratings.indptr * directions), shape)
    return product(matrix, weights.reshape(-1, hidden))


def rating_distribution(
    drive: Floats, cases: Ints, weights: Floats, columns: Ints, basis: Floats, logits: Floats
) -> Floats:
    """Returns p(rating = k | the case's ratings and labels), equation 13, for each (cases[n], columns[n]).

    drive: (cases, hidden). weights: (columns, directions, hidden). logits and the result: (pairs, levels).
    """
    levels = len(basis)
    hidden = drive.shape[1]
    energy = np.empty((levels, len(cases)), np.float32)
    ones = np.ones(hidden, np.float32)
    loop = compiled(loops.level_energies) if len(drive) < len(cases) else None
    if loop:
        chances, table, shapes = laid_out(np.float32, expit(drive), weights, basis)
        rows, places = laid_out(np.int32, cases, columns)
        products = np.ones_like(energy)
        loop(chances, rows, table, places, shapes, energy, products)
        return softmax_columns(energy + np.log(products) + logits.T).T
    for part in chunks(len(cases), max(1, 150_000 // (levels * hidden))):
        chosen = weights[columns[part]].transpose(1, 0, 2)
        terms = (basis @ chosen.reshape(len(chosen), -1)).reshape(levels, -1, hidden)
        terms += np.clip(drive[cases[part]], -20, 20)
        np.exp(np.minimum(terms, 80, out=terms), out=terms)
        terms += 1
        energy[:, part] = np.log(terms, out=terms) @ ones - 0.5 * basis @ (chosen @ ones)
    return softmax_columns(energy + logits.T).T
