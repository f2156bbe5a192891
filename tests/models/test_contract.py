"""What every model must do, on real Spark."""

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf.models.registry import MODELS
from tests.support import manifests


@pytest.mark.parametrize("name", [*MODELS, "lcrbm:item", "knn:item"])
def test_a_model_trains_saves_loads_predicts_and_recommends(name, served, shop, spark):
    ratings, model = pd.read_parquet(shop / "ratings"), sparkcf.load(served(name))
    assert manifests(served(name))[0]["model"] == name.partition(":")[0]

    lists = model.recommend(5).toPandas()
    assert list(lists.columns) == ["user_id", "item_id", "rank", "score", "prediction", "basis"]
    assert lists.groupby("user_id")["rank"].apply(sorted).tolist() == [[1, 2, 3, 4, 5]] * 400
    assert lists.merge(ratings).empty
    assert (lists.sort_values("rank").groupby("user_id")["score"].diff().dropna() <= 0).all()

    known = ratings.iloc[0]
    strangers = pd.DataFrame({"user_id": [-1, known.user_id, -1], "item_id": [known.item_id, -1, -1]}, dtype=int)
    pairs = pd.concat([lists[["user_id", "item_id"]], strangers])
    predicted = model.predict(spark.createDataFrame(pairs)).toPandas()
    assert len(predicted) == len(pairs) and predicted["prediction"].between(1, 5).all()
    assert predicted.merge(strangers)["basis"].tolist() == ["fallback"] * 3
    both = lists.merge(predicted, on=["user_id", "item_id"])
    np.testing.assert_allclose(both["prediction_x"], both["prediction_y"], atol=1e-5)
    assert both["basis_x"].equals(both["basis_y"])
