"""The penalty that tunes itself."""

from functools import cache

import numpy as np
import pytest

from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.store.formats import codec
from tests.support import rating_table

QUICK = {"rank": 8, "exposure_rank": 8, "exposure_rounds": 1}


@cache
def low_rank(noise, signal=1.0):
    rng = np.random.default_rng(0)
    matrix = signal * rng.normal(size=(700, 3)) @ rng.normal(size=(3, 250)) + noise * rng.normal(size=(700, 250))
    table = rating_table(matrix).sample(frac=0.3, random_state=0)
    return Frames(table[3000:]), table[:3000]


@cache
def tuned():
    return fit_locally("spectral", low_rank(0.3)[0], **QUICK)


def test_on_clean_ratings_it_nears_the_noise_and_says_what_it_certifies():
    frames, test = low_rank(0.3)
    trace = fit_locally("spectral", frames, penalty="trace", **QUICK)
    assert tuned().errors(test)["rmse"] < 0.33 < 0.36 < trace.errors(test)["rmse"]
    assert tuned().fit.findings["concavity"] > 0 and tuned().fit.findings["effective_rank"] <= 5
    objectives = [each.fit.findings["certificate"]["objective"] for each in (tuned(), trace)]
    assert objectives == ["concave", "trace"] and not tuned().fit.findings["certificate"]["optimal"]


def test_a_concave_penalty_that_overfits_ends_at_its_best_iterate():
    fit = fit_locally("spectral", low_rank(0.7)[0], epochs=40, **QUICK | {"rank": 24}).fit
    errors = [epoch["validation_rmse"] for epoch in fit.history if epoch.get("validation_rmse")]
    assert fit.validation == min(errors) < errors[-1] / 1.005
    np.testing.assert_array_equal(fit.predictor.item_vectors(), fit.validated.item_vectors())


def test_a_low_rank_that_was_found_early_and_overfits_ends_at_its_best_iterate_since():
    fit = fit_locally("spectral", low_rank(0.7)[0], **QUICK | {"rank": 24}).fit
    errors = [epoch["validation_rmse"] for epoch in fit.history]
    assert fit.predictor.item_vectors().shape[1] < 12
    assert fit.validation == min(errors[9:]) < errors[-1] / 1.005


@pytest.mark.parametrize("named", [{"strength": 0.55}, {"lambda": 15}, {"penalty": "trace"}])
def test_naming_the_penalty_or_its_weight_turns_it_off(named):
    model = fit_locally("spectral", low_rank(0.3)[0], **QUICK, **named)
    assert model.fit.findings["concavity"] == 0 and len(model.fit.history) <= 30


def test_where_it_does_not_help_the_trace_norm_is_kept():
    frames, test = low_rank(1.0, signal=0.05)
    auto, trace = (fit_locally("spectral", frames, penalty=each, **QUICK) for each in ("auto", "trace"))
    assert auto.fit.findings["concavity"] == 0
    np.testing.assert_allclose(auto.predict(test), trace.predict(test), atol=1e-5)


def test_a_warm_start_keeps_the_tuned_penalty_and_epochs_bound_the_search():
    frames, test = low_rank(0.3)
    warm = fit_locally("spectral", frames, codec.loads(codec.dumps(tuned().fit.warm)), **QUICK)
    assert warm.fit.resumed and warm.errors(test)["rmse"] < tuned().errors(test)["rmse"] + 0.002
    assert len(fit_locally("spectral", frames, epochs=20, **QUICK).fit.history) <= 20
