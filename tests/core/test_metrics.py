import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics

from sparkcf.core.metrics import curve_areas, list_metrics


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=2))
def test_auc_and_aupr_are_scikit_learns_ties_included(rows):
    truth, scores = map(np.array, zip(*rows))
    assume(0 < truth.mean() < 1)
    areas = curve_areas(*pd.crosstab(truth, scores).to_numpy())
    assert areas["auc"] == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert areas["aupr"] == pytest.approx(metrics.average_precision_score(truth, scores))


@given(st.lists(st.booleans(), min_size=2, max_size=30).filter(any), st.integers(1, 12))
def test_ndcg_is_scikit_learns(hits, cutoff):
    ranks = np.arange(len(hits)) + 1
    found = list_metrics(np.zeros(len(hits), int), ranks, np.array(hits), np.array([sum(hits)]), cutoff)
    assert found["ndcg"][0] == pytest.approx(metrics.ndcg_score([hits], [-ranks], k=cutoff))
