"""`gate_error` on events, with the figures of real trainings."""

from functools import cache

import numpy as np
import pytest

from sparkcf.core.clock import DAY
from sparkcf.core.setting_groups import GateSettings
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.store.gate.version_checks import against_baseline
from tests.gate.nights import checks_against, manifest_of
from tests.support import shop_log

LOG = shop_log()[0].events
SHUFFLED = LOG.assign(user_id=np.random.default_rng(0).permutation(LOG["user_id"]))
LOGS = {
    "healthy": LOG,
    "shuffled": SHUFFLED,
    "shuffled, a night earlier": SHUFFLED[SHUFFLED["timestamp"] < SHUFFLED["timestamp"].max() - DAY],
    # Each user only ever comes back to six items of their own.
    "habits": LOG.assign(item_id=(LOG["user_id"] * 7 + LOG["item_id"] % 6 * (LOG["user_id"] // 37 + 1)) % 260),
}


@cache
def trained(log, **settings):
    return fit_locally("spectral", Frames(events=LOGS[log]), epochs=2, **settings)


def as_first_version(model):
    return against_baseline(manifest_of(model, "spectral"), None, GateSettings())


@pytest.mark.parametrize(
    "settings",
    [{}, pytest.param({"repeats": True}, marks=pytest.mark.cluster), {"repeats": True, "ranker": "exposure"}],
)
def test_shuffled_users_fail_as_a_first_version_and_as_a_later_one(settings):
    healthy, shuffled = trained("healthy", **settings), trained("shuffled", **settings)
    assert as_first_version(healthy).passed is True
    check = as_first_version(shuffled)
    assert check.passed is False and f"{shuffled.ranker['ndcg']['exposure']:.4f}" in check.finding
    assert checks_against(healthy, shuffled)["gate_error"] is False


def test_a_shop_where_trending_has_always_won_is_served():
    assert False not in checks_against(trained("shuffled, a night earlier"), trained("shuffled")).values()


def test_a_shop_where_buying_again_wins_is_served():
    model = trained("habits", repeats=True)
    assert model.ranker["ndcg"]["buy-again"] > 1.02 * model.ranker["ndcg"]["exposure"]
    assert as_first_version(model).passed is True and False not in checks_against(model, model).values()
