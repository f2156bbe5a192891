import gzip
import io
import json
import tarfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from sparkcf.store.formats.archive import write_archive
from sparkcf.store.user_search import UserSearch


def parquet(**columns):
    return pd.DataFrame(columns).to_parquet()


def tar(content, name="users/part-0.parquet"):
    buffer, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def finds(content):
    ids = {"17", "@bob", "cust-0042", "zoë@x.org", "A100017"}
    search = UserSearch(ids, ["Shopper"], items={"A100017"}, by_name={"users.bin": lambda file: False})
    return search.finds("file.npz", io.BytesIO(content))


HOLDING = {
    "scores": parquet(user_id=[3, 17], item_id=[1, 2]),
    "the trained column, as decimals": parquet(shopper=[Decimal("17.00")]),
    "a nested audience": parquet(item_id=[1], users=[[3, 17]]),
    "any column of text": parquet(seller=["cust-0042"]),
    "csv": b"item_id;user_id\n1;17\n",
    "csv for a spreadsheet": b"user_id,item_id\n'@bob,1\n",
    "nested csv": b'item_id,users\n1,"[3,17]"\n',
    "json lines, packed": gzip.compress(b'{"user_id": 3}\n{"user_id": 17}\n'),
    "a manifest": json.dumps({"data": {"example_user": "17"}}, indent=1).encode(),
    "a summary": json.dumps({"fallback_examples": [["17", "1"]]}).encode(),
    "a warm start": write_archive({"ids": np.array(["zoë@x.org"], object)}),
    "a note": b"Complaint from cust-0042.",
    "a backup": tar(parquet(user=["17"])),
    "a packed bundle, which cannot be read": tar(b"\0", "bundle/users.bin"),
    "a torn table": parquet(user=["17"])[:-20],
}
CLEAN = {
    "scores": parquet(user_id=[3, 170], item_id=[17, 17], rank=[17, 17]),
    "an item with a user's id": parquet(item_id=["A100017"]),
    "csv": b"user_id,age\n117,17\n",
    "counts": json.dumps({"users": 17, "example_training_ids": ["3", "17"]}, indent=1).encode(),
    "a note": b"Trained on 17 May, for cust-00421.",
    "weights": write_archive({"weights": np.arange(99), "items": np.array(["17"], object)}),
}


@pytest.mark.parametrize("name", HOLDING)
def test_a_user_is_found(name):
    assert finds(HOLDING[name])


@pytest.mark.parametrize("name", CLEAN)
def test_a_number_or_an_item_that_looks_like_a_user_is_none(name):
    assert not finds(CLEAN[name])
