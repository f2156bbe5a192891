"""Choosing the power of the value.

Trying each power on the held-out users' top 10 would follow a few large orders. So the money that all their leading
items brought is fitted as score^a x value^b, and ordering by that is ordering by score x value^(b / a).
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from sparkcf.core.arrays import Bools, Floats

_CAPPED_QUANTILE = 0.99  # of the hits' values, so that no single order decides
_RIDGE = 1e-4  # values that are all alike then get the power 0
_LEAST_SCORE_EXPONENT = 1e-3


class ListOutcomes(NamedTuple):
    """Held-out users' lists, and what each place brought. The arrays are (users, places), except the last."""

    scores: Floats  # 0 where a list is shorter
    expected: Floats  # the relative value that was to be expected
    hits: Bools
    brought: Floats  # the money of each hit
    scales: Floats  # per user, so that the big spenders do not decide alone

    @property
    def is_example(self) -> Bools:
        """Says whether each place brought money, and has a score whose log can be taken."""
        return (self.brought > 0) & (self.scores > 0)


def fit_power(outcomes: ListOutcomes) -> float:
    """Returns the power, from 0 to 1, under which a softmax over each list best predicts where its money came from."""
    is_scored = outcomes.scores > 0
    logs = np.log(np.where(is_scored, [outcomes.scores, outcomes.expected], 1))  # (2, users, places)
    targets = _targets(outcomes)
    user_weights = targets.sum(1, keepdims=True)

    def loss_and_gradient(exponents: Floats) -> tuple[float, Floats]:
        logits = np.where(is_scored, np.tensordot(exponents, logs, 1), -1e30)
        log_shares = log_softmax(logits, axis=1)
        loss = -(targets * log_shares).sum() + _RIDGE * exponents @ exponents / 2
        errors = user_weights * np.exp(log_shares) - targets
        return loss, np.tensordot(logs, errors) + _RIDGE * exponents

    bounds = [(_LEAST_SCORE_EXPONENT, None), (0, None)]
    of_score, of_value = minimize(loss_and_gradient, np.array([1.0, 0.0]), jac=True, bounds=bounds).x
    return round(float(min(of_value / of_score, 1)), 2)


def _targets(outcomes: ListOutcomes) -> Floats:
    """Returns each place's weight in the loss. As for the reranker, n hits of one user count as sqrt(n)."""
    is_example = outcomes.is_example
    targets = np.where(is_example, outcomes.brought / outcomes.scales[:, None], 0)
    targets = np.minimum(targets, np.quantile(targets[is_example], _CAPPED_QUANTILE))
    targets /= np.sqrt(np.maximum(is_example.sum(1, keepdims=True), 1))
    return targets / targets.sum()
