"""Which of the shop's features the examples support, and what those add.

Signals are dropped by a test that takes the hits as independent. But when an item has a good week, many users take
it, and any feature of that item, even noise, then looks like the cause. So here the evidence is counted by item.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Strings
from sparkcf.core.numerics.batches import chunks
from sparkcf.dataset.shop_features.feature import ITEM, PAIR, USER, feature_name
from sparkcf.ranking.features.matrix import design
from sparkcf.ranking.reranking.reranker import log_softmax
from sparkcf.ranking.training.examples import QUERIES_PER_PASS, Examples
from sparkcf.ranking.training.linear_term import LinearFit

_OVER_NOISE = 5.0  # times the rise in the loss that noise would give; noise itself reaches that once in 40 to 150
_CLEAR_INTERACTION = 3.0  # standard errors


class Evidence(NamedTuple):
    least_rises: dict[str, float]  # by feature, the rise in the loss without it that shows it to be more than noise
    interacting: list[str]  # the users' features, and those whose effect depends on one; the linear term misses these


def evidence_for_features(examples: Examples, fit: LinearFit, columns: Strings) -> Evidence:
    """Returns what is asked of the features among these columns of the design matrix, by cluster-robust variances."""
    of_users = _named(columns, USER)
    of_candidates = _named(columns, ITEM, PAIR)
    if not of_candidates:
        return Evidence({}, of_users)
    is_of_candidate = np.isin(columns, of_candidates)
    gradients, of_products = _gradients_by_item(examples, fit, np.isin(columns, of_users), is_of_candidate)

    covariance = np.linalg.inv(fit.curvature)
    influences = gradients @ covariance
    least_rises = {}
    for name in of_candidates:
        own = columns == name
        robust = influences[:, own].T @ influences[:, own]
        least_rises[name] = _OVER_NOISE * float(np.trace(np.linalg.solve(covariance[np.ix_(own, own)], robust))) / 2

    errors = np.sqrt(np.square(of_products).sum(0))
    is_clear = (np.abs(of_products.sum(0)) > _CLEAR_INTERACTION * errors + 1e-3).any(0)
    interacting = _named(columns[is_of_candidate][is_clear], ITEM, PAIR)
    return Evidence(least_rises, of_users + interacting)


def gains_by_shuffling(
    examples: Examples,
    names: list[str],
    plain_columns: Sequence[str],
    logits_of: Callable[[Examples], Floats],
    seed: int,
) -> dict[str, float]:
    """Returns by what share each named feature raises the chance given to the hits, over a shuffled copy of itself."""
    if not names:
        return {}
    features = examples.features
    targets = examples.targets

    def log_likelihood(plain: Floats) -> float:
        logits = logits_of(replace(examples, features=features._replace(plain=plain)))
        return float((log_softmax(logits, features.filled) * targets).sum() / targets.sum())

    whole = log_likelihood(features.plain)
    others = np.random.default_rng(seed).permutation(len(examples))
    gains = {}
    for name in names:
        is_own = np.array(plain_columns) == name
        shuffled = features.plain.copy()
        shuffled[:, is_own] = features.plain[:, is_own][others]
        gains[name] = float(np.expm1(whole - log_likelihood(shuffled)))
    return gains


def _named(columns: Strings, *kinds: str) -> list[str]:
    """Returns the names of the features of these kinds."""
    prefixes = tuple(feature_name(kind, "") for kind in kinds)
    return [name for name in dict.fromkeys(columns.tolist()) if name.startswith(prefixes)]


def _gradients_by_item(
    examples: Examples, fit: LinearFit, is_of_user: Bools, is_of_candidate: Bools
) -> tuple[Floats, Floats]:
    """Returns each item's part in the likelihood's gradient, as (items, columns).

    It also returns its part for the products of the users' and the candidates' columns, as (items, former, latter).
    """
    features = examples.features
    distinct = np.unique(examples.items)
    first_slots = features._replace(shares=features.shares[:, :, :1], plain=features.plain[:, :, :1])
    users_values = design(first_slots)[:, is_of_user, 0]
    users_values -= users_values.mean(0)
    gradients = np.zeros((len(distinct), len(fit.weights)))
    of_products = np.zeros((len(distinct), is_of_user.sum(), is_of_candidate.sum()))
    for part in chunks(len(examples), QUERIES_PER_PASS):
        batch = examples[part]
        inputs = design(batch.features)
        chances = np.exp(log_softmax(fit.weights.astype(np.float32) @ inputs, batch.features.filled))
        residuals = batch.targets - chances * batch.targets.sum(1, keepdims=True)
        inputs -= inputs @ chances[:, :, None]  # centred on their expectation
        by_slot = inputs.transpose(0, 2, 1).reshape(residuals.size, -1)

        items = np.searchsorted(distinct, batch.items.ravel())
        sums = sp.csr_matrix((residuals.ravel(), (items, np.arange(len(items)))), (len(distinct), len(items)))
        gradients += sums @ by_slot
        for column, values in enumerate(users_values[part].T):
            of_products[:, column] += sums @ (by_slot[:, is_of_candidate] * values.repeat(residuals.shape[1])[:, None])
    return gradients, of_products
