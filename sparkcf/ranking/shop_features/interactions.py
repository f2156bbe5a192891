"""Judging features that may matter only together, as a discount does for one segment of the users.

The linear term, by which signals are dropped, cannot see that. So where a feature describes users, every feature is
kept, and what it adds is what the whole reranker loses when it is shuffled.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.dataset.shop_features.feature import ITEM, PAIR, USER, feature_name
from sparkcf.ranking.reranking.reranker import log_softmax
from sparkcf.ranking.training.examples import Examples


def interacting_features(plain_columns: Sequence[str]) -> list[str]:
    """Returns all the shop's features among these names if one describes users, and otherwise none."""
    if not any(name.startswith(feature_name(USER, "")) for name in plain_columns):
        return []
    prefixes = tuple(feature_name(kind, "") for kind in (ITEM, USER, PAIR))
    return [name for name in dict.fromkeys(plain_columns) if name.startswith(prefixes)]


def gains_by_shuffling(
    examples: Examples, plain_columns: Sequence[str], logits_of: Callable[[Examples], Floats], seed: int
) -> dict[str, float]:
    """Returns by what share each interacting feature raises the chance that the hits are given."""
    names = interacting_features(plain_columns)
    if not names:
        return {}
    features = examples.features
    targets = examples.targets

    def log_likelihood(plain: Floats) -> float:
        logits = logits_of(Examples(features._replace(plain=plain), examples.hits))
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
