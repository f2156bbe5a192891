"""Which column gets which role, and how times and amounts are spelt."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.dataset.columns.roles import RoleFinder
from sparkcf.dataset.columns.sample import ColumnSample
from sparkcf.errors import InputError
from sparkcf.io import times, values
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.table import Table

RNG = np.random.default_rng(0)
USERS, ITEMS, SECONDS = RNG.integers(0, 30, 200), RNG.integers(0, 20, 200), RNG.integers(1.70e9, 1.71e9, 200)
MOMENTS, FLAGS, COUNTS = pd.to_datetime(SECONDS, unit="s"), RNG.integers(0, 2, 200), RNG.integers(1, 400, 200)
DATES, KINDS = MOMENTS.strftime("%F"), RNG.choice(["pv", "cart", "buy"], 200)


def roles_of(**columns):
    rows = pd.DataFrame({"user_id": USERS, "item_id": ITEMS, **columns}).astype(str)
    sample, ids = ColumnSample(rows.columns, lambda: rows), ColumnNames("user_id", "item_id")
    roles = RoleFinder(Table(None, "events", "log.csv"), ColumnNames(), ids, sample).of_events()
    found = roles.names.named() | {"time of day": roles.time_of_day}
    return {meaning: name for meaning, name in found.items() if name and meaning not in ("user", "item")}


@pytest.mark.parametrize(
    ("columns", "roles"),
    [
        (
            {"transaction_timestamp": MOMENTS, "basket_id": SECONDS + 7},
            {"time": "transaction_timestamp", "basket": "basket_id"},
        ),
        ({"unixReviewTime": SECONDS * 1000, "price": COUNTS / 7}, {"time": "unixReviewTime"}),
        ({"InvoiceDate": MOMENTS.strftime("%m/%d/%Y %H:%M"), "ship_date": DATES}, {"time": "InvoiceDate"}),
        ({"dt": DATES, "occurred": MOMENTS, "exported": "2024-05-01"}, {"time": "occurred"}),
        ({"date": DATES, "event_time": MOMENTS}, {"time": "event_time"}),
        (
            {"order_day": DATES, "order_time": MOMENTS.strftime("%I:%M %p")},
            {"time": "order_day", "time of day": "order_time"},
        ),
        ({"date": DATES, "watch_time": MOMENTS.strftime("%H:%M")}, {"time": "date"}),
        ({"time": COUNTS, "logged_at": MOMENTS}, {"time": "logged_at"}),
        ({"timestamp": range(200), "first_seen": DATES[USERS]}, {"time": "timestamp"}),
        ({"added": DATES[ITEMS], "birthday": DATES}, {}),
        ({"year": MOMENTS.year, "month": MOMENTS.month, "day": MOMENTS.day}, {"time": "year+month+day"}),
        ({"year": MOMENTS.year, "month": MOMENTS.month, "day": MOMENTS.day, "seen": MOMENTS}, {"time": "seen"}),
        ({"year": 1990 + ITEMS, "month": 1 + ITEMS % 12}, {}),
        ({"y": COUNTS, "m": COUNTS, "d": COUNTS}, {}),
        ({"DAY": COUNTS}, {"time": "DAY"}),
        ({"day": COUNTS % 7}, {}),
        ({"behavior_type": COUNTS % 4}, {"event": "behavior_type"}),
        ({"what": KINDS, "device": RNG.choice(["ios", "web"], 200)}, {"event": "what"}),
        ({"type": "track", "category": np.array(["watch", "play set"])[ITEMS % 2]}, {}),
        ({"event_name": ITEMS, "type": ITEMS % 3}, {}),
        ({"is_click": FLAGS == 1, "is_mobile": FLAGS}, {"label": "is_click"}),
        ({"label": 2 * FLAGS - 1}, {"label": "label"}),
        ({"listen_count": COUNTS}, {"amount": "listen_count"}),
        ({"weight": ITEMS / 4}, {}),
        ({"amount": COUNTS}, {"amount": "amount"}),
        ({"amount": COUNTS / 100}, {}),
        ({"amount": COUNTS, "currency_code": "JPY"}, {}),
        ({"amount": COUNTS / 100, "qty": COUNTS}, {"amount": "qty"}),
        ({"user_id": np.where(COUNTS < 100, "", USERS), "anonymous_id": COUNTS}, {}),
    ],
    ids=lambda each: "-".join(each),
)
def test_a_role_follows_from_a_name_and_its_values(columns, roles):
    assert roles_of(**columns) == roles


@pytest.mark.parametrize(
    ("columns", "remedy"),
    [
        ({"started": MOMENTS, "finished": MOMENTS + pd.Timedelta("1h")}, "--time-col started.*ignore=started,finished"),
        ({"type": COUNTS % 3}, "--event-col type.*ignore=type"),
        ({"purchased": FLAGS}, "--label-col purchased.*--event-col purchased.*ignore=purchased"),
        ({"event": KINDS, "clicked": FLAGS}, "--label-col clicked"),
        ({"user_id": np.where(COUNTS < 300, "NULL", USERS), "anonymousId": COUNTS}, "--user-col anonymousId"),
    ],
    ids=lambda each: "-".join(each) if isinstance(each, dict) else "",
)
def test_a_column_that_may_hold_an_empty_role_is_refused(columns, remedy):
    with pytest.raises(InputError, match=remedy):
        roles_of(**columns)


@pytest.mark.parametrize(
    "spelt",
    [
        *("2024-03-01 05:15:00", "2024-03-01T05:15:00.000Z", "2024-03-01 06:15:00+01", "2024-03-01 05:15:00 UTC"),
        *("2024-03-01 10:45:00 +0530 IST", "2024-03-01 05:15:00 +0000 UTC m=+0.01", "2024-03-01 00:15 EST"),
        *("2024-03-01T06:15+01:00[Europe/Paris]", "Fri Mar 01 2024 06:15:00 GMT+0100 (Central European Time)"),
        *("Fri Mar 01 05:15:00 +0000 2024", "Thu Feb 29 21:15:00 PST 2024", "01/Mar/2024:06:15:00 +0100"),
        *("20240301T051500Z", "20240301 05:15:00", "3/1/2024 5:15 AM", "March 1, 2024 6:15 am CET"),
    ],
)
def test_one_moment_in_any_spelling_and_zone(spelt):
    assert times.dates(values.tidy(pd.Series([spelt])), None).tolist() == [1709270100]


def test_a_zone_that_names_several_is_no_time():
    assert np.isnan(times.dates(pd.Series(["2024-03-01 05:15:00 cst", "2024-03-01 05:15:00 ist"]), None)).all()


@given(
    st.lists(st.integers(9 * 10**8, 18 * 10**8), min_size=1), st.sampled_from(["%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d"])
)
def test_numbers_that_spell_dates_are_dates_and_epoch_seconds_are_not(seconds, form):
    spelt = pd.to_datetime(seconds, unit="s").strftime(form)
    expected = (pd.to_datetime(spelt, format=form) - pd.Timestamp(0)).total_seconds()
    assert times.epoch_seconds(spelt.to_numpy(float)).tolist() == expected.tolist()
    assert times.epoch_seconds(np.array(seconds) * 1e3).tolist() == seconds


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["1,250", "90"], 1250),
        (["1.250", "90"], 1250),
        (["1,251", "1,000,000"], 1251),
        (["1,251", "0.5"], 1251),
        (["1,251", "0,5"], 1.251),
        (["1.251", "12.5", "3"], 1.251),
        (["1.250", "2.000"], 1.25),
        (["1,251", "90"], None),
        (["1,250", "2,000"], None),
    ],
)
def test_a_column_settles_what_its_commas_and_points_mark_or_is_refused(cells, first):
    text = pd.Series(cells)
    if first is None:
        with pytest.raises(values.AmbiguousNumbers):
            values.thousands_signs(text)
    else:
        assert values.numbers(values.ungrouped(text, values.thousands_signs(text)))[0] == first
