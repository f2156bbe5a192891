"""A bundle has the care of any output, and a damaged one is never served."""

import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkcf
from benchmarks.live.load import flip_a_byte
from sparkcf import InputError
from sparkcf.backends.shard_tables import split, unpack
from sparkcf.live import bundle as bundle_module
from sparkcf.live.bundle import CONTENTS, USERS, stamp
from sparkcf.live.paged_table import PagedTable, page_count, pages_of, write_pages
from tests.live.conftest import MODEL
from tests.support import ROOT


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle")


@given(st.lists(st.text("abé", max_size=2), min_size=1), st.integers(0, 40), st.integers(1, 3))
def test_a_paged_table_gives_each_user_their_own_rows(users, expected_users, shards):
    rows = pd.DataFrame({"user": users, "value": np.arange(len(users))})
    count = page_count(expected_users, shards)
    batches = [batch for _, part in split(pa.table(rows), shards) for batch in pages_of("rows", unpack(part), count)]
    file = io.BytesIO()
    table = PagedTable(write_pages(batches, count, file)["rows"], pa.BufferReader(file.getvalue()))
    for user, own in rows.groupby("user"):
        assert sorted(table.rows_of(user)["value"].to_pylist()) == own["value"].tolist()
    assert table.rows_of("absent") is None and sorted(table.users()) == sorted(set(users))


def test_it_opens_where_spark_and_numba_cannot_be_imported(bundle, live):
    code = (
        "import sys; sys.modules.update(pyspark=None, py4j=None, numba=None); import sparkcf; "
        "print(sparkcf.Recommender(sys.argv[1]).recommend(1, events=[4]))"
    )
    printed = subprocess.run([sys.executable, "-c", code, bundle], cwd=ROOT, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == str(live.recommend(1, events=[4]))


@pytest.mark.parametrize("name", [CONTENTS, USERS])
@pytest.mark.parametrize(
    "damage", [flip_a_byte, lambda file: file.write_bytes(file.read_bytes()[:-99]), lambda file: file.unlink()]
)
def test_a_damaged_file_is_named(copy, name, damage):
    before = stamp(copy)
    damage(copy / name)
    assert stamp(copy) != before
    with pytest.raises(InputError, match=name):
        sparkcf.Recommender(copy, own_copy=True)


def test_damage_after_opening_gives_an_error_and_no_list_unless_it_has_its_own_copy(copy, live):
    plain, with_copy = sparkcf.Recommender(copy), sparkcf.Recommender(copy, own_copy=True)
    (copy / USERS).write_bytes(bytes((copy / USERS).stat().st_size))
    assert with_copy.recommend(1) == live.recommend(1)
    with pytest.raises(InputError, match=f"{USERS} is damaged"):
        plain.recommend(1)


def test_another_format_and_a_model_folder_are_refused(bundle, monkeypatch):
    with pytest.raises(InputError, match="is no bundle"):
        sparkcf.Recommender(MODEL)
    monkeypatch.setattr(bundle_module, "_FORMAT", 0)
    with pytest.raises(InputError, match="Use one release for both"):
        sparkcf.Recommender(bundle)


@pytest.mark.cluster
def test_a_bundle_replaces_only_a_bundle_and_only_if_it_gives_lists(cli, tmp_path):
    folder = tmp_path / "bundle"
    flags = ["bundle", "--model", MODEL, "--output", folder]
    cli(*flags)
    yesterday = sparkcf.Recommender(folder)
    listed = yesterday.recommend(1)
    assert "--overwrite" in cli.refused(*flags)

    pd.DataFrame({"item_id": range(400), "store": "north"}).to_parquet(tmp_path / "stock")
    flags += ["--overwrite", "--allow", tmp_path / "stock"]
    assert "each request must give it" in cli(*flags).err

    pd.DataFrame({"item_id": [3], "store": "north"}).to_parquet(tmp_path / "stock")
    held_back = cli.run(*flags)
    assert held_back.status == 3 and "--force" in held_back.err
    assert sparkcf.Recommender(folder).recommend(1, attributes={"store": "north"}) == listed

    cli(*flags, "--force")
    assert len(sparkcf.Recommender(folder).recommend(attributes={"store": "north"})) == 1
    assert yesterday.recommend(1) == listed
    assert sorted(each.name for each in tmp_path.iterdir()) == ["bundle", "stock"]

    (folder / "notes.txt").write_text("mine")
    assert "notes.txt" in cli.refused(*flags)
