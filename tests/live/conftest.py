import pandas as pd
import pytest

import sparkcf
from tests.support import ROOT

MODEL = ROOT / "tests/store/format-3/reranked-events-lcrbm"


@pytest.fixture(scope="session")
def model(spark):
    return sparkcf.load(MODEL, spark=spark)


@pytest.fixture(scope="session")
def bundle(model, tmp_path_factory):
    """The north has the even items, and the south the odd ones. User 1 shops in the north. Copy it to change it."""
    folder = tmp_path_factory.mktemp("live") / "bundle"
    stock = pd.DataFrame({"item_id": range(400), "store": ["north", "south"] * 200})
    model.bundle(folder, allow=stock, users=pd.DataFrame({"user_id": [1, 2], "store": ["north", "south"]}))
    return folder


@pytest.fixture(scope="session")
def live(bundle):
    return sparkcf.Recommender(bundle)
