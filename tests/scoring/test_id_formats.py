"""An id in another spelling stops the job, whatever the table's other ids are. A new id does not."""

import pandas as pd
import pytest

import sparkcf
from sparkcf.scoring.respellings import respellings
from tests.support import QUICK, read, saved

ONE_ID = [
    ("42", "00042"),
    ("0043", "43"),
    ("17.0", "17"),
    ("18", "18.00"),
    ("19,0", "019"),
    ("ab-c7", "AB-C7"),
    (" 77\u00a0", "77"),
    ("'0078", "0078"),
    ('="0079"', "0079"),
    ("1,234,000", "1234000"),
    ("5.1", "5.10"),
    ("1.23E+11", "123456789012"),
    ("4,00638E+12", "4006381333931"),
    ("7.654321E7", "76543210"),
    ("987654321098", "9.88E+11"),
    ("2.50E+04", "25E3"),
    ("5234567890123450000", "5234567890123456789"),
    ("02-Sep", "SEPT2"),
    ("12-Mar", "3-12"),
    ("0-306-40615-2", "0306406152"),
    ("SKU-101", "101"),
    ("555", "TS555"),
    ("SKU-85123A", "85123A"),
    ("C12", "C000012"),
    ("AX_00093", "AX-00093"),
]
TWO_IDS = [
    ("HD1001", "TS1001"),
    ("new-202", "202"),
    ("1-234", "12-34"),
    ("300-1", "3001"),
    ("-66", "66"),
    ("700", "70"),
    ("6000000000000451", "6000000000000450"),
    ("6000000000000460", "6000000000000459"),
    ("3.33E+11", "334000000000"),
    ("j.doe@example.com", "jdoe@example.com"),
    ("北京", "上海"),
]


def test_each_respelling_is_paired_with_its_id_and_no_new_id_with_any(spark):
    named, known = (spark.createDataFrame([(each,) for each in ids], "id string") for ids in zip(*ONE_ID, *TWO_IDS))
    assert set(map(tuple, respellings(named, known).collect())) == set(ONE_ID)


def test_a_rules_cell_that_names_several_items_is_paired_with_the_first(spark):
    named, known = (
        spark.createDataFrame([(each,) for each in ids], "id string") for ids in (["A-07|B"], ["A-07", "B"])
    )
    assert list(map(tuple, respellings(named, known, any_prefix=True).collect())) == [("A-07|B", "A-07")]


@pytest.mark.cluster
def test_one_respelt_id_among_known_ones_is_refused_until_it_is_said_to_be_new(served):
    model, asked = sparkcf.load(served("bias")), {"for_users": [1], "include_seen": True, "deny": ["1", "2", "007"]}
    with pytest.raises(sparkcf.InputError, match='"007" where the model has "7"'):
        model.recommend(150, **asked)
    lists = model.recommend(150, **asked, tables={"deny": {"exact_ids": True}}).toPandas()
    assert set(lists["item_id"]) == set(range(150)) - {1, 2}


@pytest.mark.cluster
def test_every_table_is_judged_id_by_id_and_the_advice_works(cli, shop, tmp_path):
    ratings = pd.read_parquet(shop / "ratings")
    users, items = ratings["user_id"].map("{:03}".format), ratings["item_id"].map("TS{}".format)
    ratings.assign(user_id=users, item_id=items).to_parquet(tmp_path / "ratings")
    cli("train", "bias", "--ratings", tmp_path / "ratings", *QUICK, "--output", tmp_path / "model")
    common = ["--model", tmp_path / "model", "--output", tmp_path / "out", "--overwrite"]
    by_user = {"user_id": [100, 101, 7], "item_id": ["TS1", "TS2", "TS3"]}
    by_item = {"user_id": ["100", "101", "007"], "item_id": ["TS1", "TS2", "ts3"]}
    for number, (command, flag, columns) in enumerate(
        [
            ("recommend", "--deny", by_user),
            ("recommend", "--allow", by_item),
            ("recommend", "--boost", by_item | {"boost": 2}),
            ("recommend", "--pin", by_user | {"rank": 1}),
            ("recommend", "--ratings", by_user | {"rating": 4}),
            ("recommend", "--events", by_user),
            ("recommend", "--users", {"user_id": by_user["user_id"]}),
            ("similar", "--items", {"item_id": by_item["item_id"]}),
            ("recommend", "--for-users", by_user),
            ("recommend", "--for-baskets", by_user | {"basket_id": 1}),
            ("predict", "--pairs", by_user),
        ]
    ):
        flags = [command, *common, flag, saved(tmp_path / str(number), **columns)]
        said = cli.refused(*flags)
        assert '"7" where the model has "007"' in said or '"ts3" where the model has "TS3"' in said
        cli(*flags, "--force", "--set", said.partition("--set ")[2].split()[0])

    model, typed = (
        sparkcf.load(tmp_path / "model"),
        pd.DataFrame({"basket_id": 1, "user_id": "new", "item_id": ["ts3"]}),
    )
    for asked in ({"for_baskets": typed}, {"events": typed.drop(columns="basket_id"), "for_users": ["new"]}):
        assert set(model.recommend(200, **asked).toPandas()["item_id"]) == set(items) - {"TS3"}

    cli("recommend", *common, "--force", "--deny", saved(tmp_path / "coming", item_id=["HD100", "TS5"]), "--top-k", 150)
    assert set(read(tmp_path / "out")["item_id"]) == set(items) - {"TS5"}
    launch = ["--items", saved(tmp_path / "launch", item_id=["HD100"])]
    assert '"hd100"' in cli.refused("recommend", *common, *launch, "--deny", saved(tmp_path / "low", item_id=["hd100"]))

    both = ["--items", saved(tmp_path / "both", item_id=["TS3", "ts3"])]
    cli("recommend", *common, "--force", *both, "--include-seen", "--top-k", 200)
    assert set(read(tmp_path / "out")["item_id"]) == {*items, "ts3"}
