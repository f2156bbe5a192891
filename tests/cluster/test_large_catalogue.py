"""What changes past 50,000 items, on Spark."""

import pytest

import sparkcf
from tests.support import generated

pytestmark = pytest.mark.cluster


def test_the_audiences_of_a_whole_large_catalogue_are_nearly_the_exact_ones(spark):
    frames = generated(7000, 51_000, 20, long_tailed=True)[0]
    model = sparkcf.train("spectral", events=frames.ratings.iloc[:, :2], items=frames.items, shards=3)
    found, exact = (model.audience(frames.items[["item_id"]][:count], top_k=2).toPandas() for count in (None, 2000))
    both = exact.merge(found, on=["item_id", "user_id"])
    assert len(found) == 2 * 51_000 and len(both) > 0.97 * len(exact)
    assert both["score_x"].to_numpy() == pytest.approx(both["score_y"].to_numpy(), rel=1e-3)
