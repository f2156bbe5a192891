import pytest

from sparkcf.core.metrics import NDCG, RMSE
from sparkcf.models.stopping import EarlyStopping


@pytest.mark.parametrize("metric", [RMSE, NDCG])
@pytest.mark.parametrize(
    ("limits", "costs", "kept", "last"),
    [
        ({"patience": 2}, [5, 4, 4.5, 4.2, 1], 1, 3),
        ({"patience": 2, "least_gain": 0.1}, [5, 4.9, 4.8, 1], 2, 2),
        ({"patience": 1, "earliest": 3}, [5, 6, 4, 6, 1], 2, 3),
        ({"clear_loss": 0.1}, [5, 4, 4.3, 4.5, 1], 1, 3),
        ({"clear_loss": 0.1, "baseline": 3}, [4, 5, 2, 2.5, 1], 2, 3),
        ({}, [1, 2, 3], 2, 2),
        ({"patience": 1}, [None, None, None], 2, 2),
    ],
)
def test_it_stops_and_keeps_the_best_whichever_way_the_metric_points(metric, limits, costs, kept, last):
    def figure(cost):
        return cost and (1 / cost if metric.higher_is_better else cost)

    stopping = EarlyStopping(metric, **limits | {"baseline": figure(limits.get("baseline"))})
    for epoch, cost in enumerate(costs):
        stopping.offer(epoch, figure(cost), epoch)
        if stopping.should_stop:
            break
    assert (stopping.kept.state, epoch) == (kept, last)
