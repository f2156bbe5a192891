from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.backends.local import LocalBackend
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import RepeatPolicy
from sparkcf.core.users import stacked
from sparkcf.dataset import profile
from sparkcf.dataset.cleaning.ratings import RatingSchema, clean_ratings
from sparkcf.dataset.dataset import open_dataset
from sparkcf.dataset.inputs import shard_count
from sparkcf.errors import InputError
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.features import kernels
from sparkcf.features.attributes import AttributeSchema, clean_attributes
from sparkcf.features.fitting import fit_encoding

SCHEMA = AttributeSchema("users.csv", "users")


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 4), min_size=1), st.booleans())
def test_repeats_give_the_latest_rating_or_else_the_mean(rows, timed):
    table = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    found = clean_ratings(pa.table(table if timed else table.drop(columns="time")), RatingSchema())
    latest = table[table["time"] == table.groupby(["user", "item"])["time"].transform("max")]
    expected = (latest if timed else table).groupby(["user", "item"])["rating"].mean()
    np.testing.assert_allclose(found.interactions.ratings, expected, rtol=1e-6)
    if timed:
        np.testing.assert_array_equal(found.interactions.times, table.groupby(["user", "item"])["time"].max())
    assert found.repeats == len(table) - len(expected)


@pytest.mark.parametrize(
    ("duplicates", "merged"), [(None, [0, 1, 1, 0]), ("max", [1, 1, 1, 0]), ("mean", [1 / 3, 0.5, 1, 0])]
)
def test_conflicting_repeats_add_no_third_value_unless_the_mean_is_asked_for(duplicates, merged):
    table = pa.table({"user": [1, 1, 1, 2, 2, 3, 4], "item": [1] * 7, "rating": [0.0, 0, 1, 0, 1, 1, 0]})
    shards, schemas = (
        LocalBackend().shard({"ratings": table}, 3),
        profile.Schemas(RatingSchema(repeats=RepeatPolicy(duplicates))),
    )
    with open_dataset(shards, schemas, DataSettings()) as dataset:
        users = stacked([shard.users for shard in dataset.shards.collect()])
    assert users.ratings.data[np.argsort(users.ids)] == pytest.approx(merged)
    assert dataset.scale.two_valued == (duplicates != "mean") and dataset.scale.mean == pytest.approx(np.mean(merged))


def test_a_table_that_falls_wholly_in_the_validation_slice_trains(caplog):
    caplog.set_level("INFO", "sparkcf")
    frames = Frames(pd.DataFrame({"user": [1, 2], "item": [1, 1], "rating": [1.0, 5.0]}))
    for seed in range(12):
        assert np.isfinite(fit_locally("bias", frames, validation=0.5, seed=seed).predict(frames.ratings)).all()
    assert "none is held out" in caplog.text


def repeated(times):
    table = pa.table({"user": [1, 1], "item": [1, 1], "rating": [5.0, 1.0], "time": times})
    return clean_ratings(table, RatingSchema()).interactions.ratings.tolist()


@pytest.mark.parametrize(
    "times",
    [
        [1_700_000_000, 1_600_000_000_000],
        ["1700000000", "999999999"],
        ["2024-02-01 00:00:00", "2024-01-31T23:00:00Z"],
        ["01/02/2024", "31/01/2024"],
        ["02/01/2024", "01/31/2024"],
        ["1 Feb 2024", "Jan 31, 2024"],
        ["2024-01-01", None],
    ],
)
def test_the_latest_rating_wins_however_time_is_spelt(times):
    assert repeated(times) == [5]


def test_a_shard_reports_an_unreadable_time():
    table = pa.table({"user": [1, 2], "item": [1, 1], "rating": [5.0, 1.0], "time": ["soon", "2024-01-01"]})
    rows = clean_ratings(table, RatingSchema())
    assert rows.interactions.times is None and '"soon", which is no time' in rows.time_fault


def test_dates_that_could_be_either_way_round_ask_which():
    with pytest.raises(InputError, match="day_first"):
        repeated(["01/02/2024", "02/01/2024"])


@pytest.mark.parametrize(
    ("values", "note"),
    [
        (["red", "Red ", "blue", "NA"], "category of 2 values"),
        (["true", "false", "", "TRUE"], "flag"),
        (["1.5", "2,5", "30", "n/a"], "number in 3 bins"),
        (["01234", "99999", "01234", "02222"], "category of 3 values"),
        (["a|b", "['b', 'c']", "a", ""], "set of 3 values"),
        (["0.1|0.2", "0.3|-1", "", "1|2"], "vector of 2"),
        (["2020-01-01", "2021-05-05", "", "2022-01-01"], "date in 3 bins"),
        (["x", "x", "", "x"], "skipped: constant"),
        (list("abcdefg"), "category of 7 values, the 5 most frequent kept"),
    ],
)
def test_a_column_is_read_by_what_it_holds(values, note):
    assert fit_encoding(pd.DataFrame({"c": values * 10}), SCHEMA, 5)[1]["c"].note == note


@pytest.mark.parametrize("spelt", ["1,250.5|990|2,000,000", "1.250,5|990|2.000.000", "1 250,5|990|2\u00a0000\u00a0000"])
def test_thousands_separators_are_read(spelt):
    rows = pd.DataFrame({"c": spelt.split("|")})
    assert fit_encoding(rows, SCHEMA, 5)[0].attributes[0].edges == [1250.5, 2e6]


def test_a_comma_that_may_mark_thousands_or_decimals_is_not_guessed():
    rows = pd.DataFrame({"c": ["1,251", "990", "3,501"]})
    for schema in (SCHEMA, replace(SCHEMA, overrides={"c": "number"})):
        with pytest.raises(InputError, match=r"users\.decimal=point"):
            fit_encoding(rows, schema, 5)
    assert fit_encoding(rows, replace(SCHEMA, decimal="comma"), 5)[0].attributes[0].edges == [3.501, 990]
    assert fit_encoding(rows, replace(SCHEMA, decimal="point"), 5)[0].attributes[0].edges == [1251, 3501]


def test_free_text_is_skipped_and_an_unseen_category_is_missing():
    rows = pd.DataFrame({"bio": [f"text {n}" for n in range(40)], "plan": ["a", "b"] * 20})
    encoding, notes = fit_encoding(rows, SCHEMA, 100)
    assert notes["bio"].note.startswith("skipped: free text")
    assert encoding.encode(pd.DataFrame({"plan": ["b", "new", None]})).getnnz(1).tolist() == [2, 0, 0]


def test_an_id_listed_twice_must_agree_with_itself():
    assert len(clean_attributes(pa.table({"id": ["1", "1"], "attribute_age": ["3", "3"]}), SCHEMA)) == 1
    with pytest.raises(InputError, match='id "1" twice, with different values of "age"'):
        clean_attributes(pa.table({"id": ["1", "1"], "attribute_age": ["3", "4"]}), SCHEMA)


def test_input_past_a_limit_is_refused():
    with pytest.raises(InputError, match="5,000,000 items"):
        profile.require_catalogue_fits(5_000_001)
    with pytest.raises(InputError, match="Use more"):
        shard_count(10**9, 2)
    wide = pd.DataFrame({f"c{n}": [f"v{k}" for k in range(1500)] * 2 for n in range(3)})
    with pytest.raises(InputError, match="limit of 4,000"):
        fit_encoding(wide, SCHEMA, 2000)


def gram_of_root(matrix, shards):
    first, second = np.nonzero(matrix)
    table = pa.table({"first": first, "second": second, "similarity": matrix[first, second]})
    found = kernels.kernel_root(LocalBackend().shard({"kernel": table}, shards), "the kernel", 0)
    root = found.rows(np.arange(len(matrix)).astype(str).astype(object))
    return root @ root.T


def test_an_asymmetric_indefinite_kernel_is_repaired_and_the_log_says_so(caplog):
    matrix = np.random.default_rng(0).random((12, 12))
    spectrum, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    np.testing.assert_allclose(gram_of_root(matrix, 3), vectors * spectrum.clip(0) @ vectors.T, atol=1e-5)
    assert "asymmetric" in caplog.text and "indefinite" in caplog.text


def test_a_kernel_that_lists_each_pair_once_is_the_symmetric_one(caplog):
    root = np.random.default_rng(0).random((12, 12))
    np.testing.assert_allclose(gram_of_root(np.triu(root @ root.T), 3), root @ root.T, atol=1e-5)
    assert not caplog.text


def test_a_large_sparse_kernel_is_rooted_on_the_shards():
    clique = np.arange(kernels.MOST_IDS_HELD_WHOLE + 100) % 70
    matrix = (clique[:, None] == clique).astype(float)
    np.testing.assert_allclose(gram_of_root(matrix - np.eye(len(matrix)), 4), matrix, atol=1e-4)
