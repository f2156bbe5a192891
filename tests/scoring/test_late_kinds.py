"""Late events of a kind whose name merely contains a word such as `report`."""

import pandas as pd
import pytest

import sparkcf
from sparkcf.dataset.columns.interactions import as_events
from sparkcf.dataset.inputs import later_event_rows
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.reader import TableReader
from tests.support import shop_log

pytestmark = pytest.mark.cluster

EVENTS = shop_log(100, 30, 10)[0].events


def test_such_a_kind_is_refused_until_a_training_gives_it_a_weight(spark):
    late = pd.DataFrame({"user_id": [0, 0], "item_id": [3, 4], "event": ["download_report", "thumbs_down"]})
    with pytest.raises(sparkcf.InputError, match=r"kinds\.download_report=auto"):
        sparkcf.train("trending", events=EVENTS, repeats=True).recommend(events=late)
    model = sparkcf.train("trending", events=EVENTS, repeats=True, kinds={"download_report": "auto"})
    listed = set(model.recommend(top_k=30, events=late).where("user_id = 0").toPandas()["item_id"])
    assert listed == set(EVENTS["item_id"]) - {4}


def test_a_stored_model_that_met_such_a_kind_still_takes_it(spark):
    table = as_events(TableReader(spark).read(EVENTS.assign(event="hide_forever"), "events"), ColumnNames())
    manifest = {"settings": {}, "data": {"events": {"kinds": {"view": 9}, "no_interest": {"hide_forever": 1}}}}
    assert later_event_rows(table, manifest)[0].count() == len(EVENTS)
