"""Traits of files as people publish them, through the commands. Where a message gives advice, it is followed."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from tests.support import QUICK, read

CASES = Path(__file__).parent / "published"
BASE = ["60 ratings by 12 users of 10 items; scale 1 to 5 (5 levels), mean 3\n", "  0 rows dropped"]
DESCRIBED = "describes 10 of the 10"
RATINGS = "--ratings ratings.csv"


@pytest.fixture
def dry(cli):
    def run(folder, flags, *more):
        words = [CASES / folder / word if (CASES / folder / word).exists() else word for word in shlex.split(flags)]
        return cli.run("train", "bias", "--dry-run", *words, *more)

    return run


def advice(message, number=0):
    """One of the settings that a message offers, as a shell would split it."""
    offered = re.findall(r"--set ('[^']*'|\S*[^\s.)])", message)
    return ["--set", *shlex.split(offered[number])]


def assert_says(result, phrases):
    assert result.status == 0, result.err
    assert [phrase for phrase in phrases if phrase not in result.out] == [], result.out


@pytest.mark.parametrize(
    ("folder", "flags", "phrases"),
    [
        (
            "json_key_case",
            "--ratings ratings.jsonl --item-col parent_asin --items items.jsonl",
            [*BASE, DESCRIBED, "categories: set of 3", "store: category of 2", "price: number"],
        ),
        ("comma_lists", f"{RATINGS} --items items.csv", ["genre: set of 6 values"]),
        ("replacement_char", "--ratings ratings.jsonl --item-col parent_asin", BASE),
        (
            "typed_header",
            "--ratings shop.inter --user-col user_id:token --item-col item_id:token --rating-col rating:float",
            ["(5 levels), mean 3.05"],
        ),
        (
            "space_separated",
            "--ratings ratings.txt --set ratings.columns=user_id,item_id,rating --set 'ratings.separator= '",
            BASE,
        ),
        ("no_header_remedy", "--ratings tab.data --set ratings.columns=user_id,item_id,rating,timestamp", BASE),
    ],
)
def test_a_published_file_is_read_rightly(folder, flags, phrases, dry):
    assert_says(dry(folder, flags), phrases)


@pytest.mark.parametrize(
    ("folder", "flags", "cause", "phrases"),
    [
        ("review_line_breaks", RATINGS, "line break", BASE),
        ("stray_quote", f"{RATINGS} --items items.tsv", "stray quote", [DESCRIBED]),
        ("float_ids", "--ratings days", '"1" and "1.0"', ["60 ratings by 12 users", "  1 rows dropped"]),
        ("float_ids", f"{RATINGS} --items items.csv", '"101.0" in', [DESCRIBED]),
        ("na_ids", RATINGS, 'an id such as "NA"', [BASE[0], "  4 rows dropped"]),
        ("two_id_columns", f"{RATINGS} --item-col book_id --items books.csv", "items.id=id", [DESCRIBED]),
        ("unrated_marker", "--ratings minus_one.csv", "stands apart", ["60 ratings", "6 to 10", "mean 8", "12 events"]),
        ("long_attributes", f"{RATINGS} --items items.csv", "twice", [DESCRIBED, "cuisine: set of 4 values"]),
        ("backslash_quotes", f"{RATINGS} --items items.csv", "backslash", [DESCRIBED]),
        ("columns_over_header", f"{RATINGS} --items items.csv", "items.id=sku", [DESCRIBED, "category of 2"]),
    ],
)
@pytest.mark.cluster
def test_following_the_message_gives_the_right_result(folder, flags, cause, phrases, dry):
    said = dry(folder, flags).err
    assert cause in said
    assert_says(after := dry(folder, flags, *advice(said)), phrases)
    assert cause not in after.err


@pytest.mark.parametrize(
    ("folder", "flags", "cause"),
    [
        ("no_header_remedy", "--ratings tab.data --set ratings.columns=user,item,rating", "4 cells, but .* names 3"),
        ("wide_matrix", RATINGS, "is a matrix.*one row per rating"),
    ],
)
def test_a_message_offers_no_setting_that_cannot_help(folder, flags, cause, dry):
    result = dry(folder, flags)
    assert result.status == 2 and re.search(cause, result.err) and "--" not in result.err


def test_a_matrix_with_no_header_or_ids_is_called_a_matrix(cli, tmp_path):
    (tmp_path / "grid.csv").write_text("1,,3,,5,,2,,4,\n,3,,5,,2,,4,,1\n" * 3)
    assert "is a matrix" in cli.refused("train", "bias", "--dry-run", "--ratings", tmp_path / "grid.csv")


@pytest.mark.cluster
def test_a_users_table_on_the_wrong_column_is_refused(cli, tmp_path):
    pd.DataFrame({"user_id": range(11, 23), "account": range(1, 13), "age": [20, 30] * 6}).to_csv(
        tmp_path / "users.csv", index=False
    )
    dry_run = [
        "train",
        "bias",
        "--dry-run",
        "--ratings",
        CASES / "stray_quote/ratings.csv",
        "--users",
        tmp_path / "users.csv",
    ]
    said = cli.refused(*dry_run)
    assert "describes 12 of the 12" in cli(*dry_run, *advice(said, 0)).out
    assert "describes 2 of the 12" in cli(*dry_run, *advice(said, 1)).out


def test_repeats_with_no_time_column_are_said_to_be_so_and_add_no_level(cli):
    ignoring = ["--set", "ratings.ignore=timestamp:float"]
    said = cli("train", "bias", "--dry-run", "--ratings", CASES / "typed_header/shop.inter", *ignoring).out
    assert "(5 levels)" in said and "1 repeated ratings merged without a time column" in said


@pytest.mark.cluster
def test_scoring_reads_its_tables_as_training_did(cli, tmp_path):
    """The marker, the id column and the separator are remembered, and ids that gained .0 are noticed."""
    marked, model = pd.read_csv(CASES / "unrated_marker/minus_one.csv"), tmp_path / "model"
    items = pd.DataFrame({"item_id": range(10), "sku": range(101, 111), "tags": ["a, b", "c"] * 5})
    items.to_csv(tmp_path / "items.csv", index=False)
    declared = ["ratings.unrated=-1", "items.id=sku", "items.attributes.tags=set"]
    tables = ["--ratings", CASES / "unrated_marker/minus_one.csv", "--items", tmp_path / "items.csv"]
    cli("train", "bias", *tables, *(part for each in declared for part in ("--set", each)), *QUICK, "--output", model)

    (tmp_path / "late.csv").write_text("user_id,item_id,rating\n99,101,-1\n99,102,9\n")
    (tmp_path / "new.csv").write_text("item_id,sku,tags\n0,111,b\n0,111,c\n")
    late = ["--ratings", tmp_path / "late.csv", "--items", tmp_path / "new.csv"]
    cli("recommend", "--model", model, *late, "--top-k", 20, "--output", tmp_path / "lists")
    lists = read(tmp_path / "lists").astype({"user_id": int, "item_id": int})
    assert set(lists.query("user_id == 99")["item_id"]) == set(range(103, 112))
    assert lists.merge(marked, on=["user_id", "item_id"]).empty and (marked["rating"] == -1).sum() == 12

    (tmp_path / "deny.csv").write_text("item_id\n103.0\n104.0\n105\n")
    denying = ["recommend", "--model", model, "--deny", tmp_path / "deny.csv", "--output", tmp_path / "denied"]
    said = cli.refused(*denying)
    assert '"103" in the model and "103.0"' in said
    cli(*denying, *advice(said))
    assert not {"103", "104", "105"} & set(read(tmp_path / "denied")["item_id"])
