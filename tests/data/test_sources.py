"""One small data set in every form that people keep it in. What is read must be the same, so nothing is trained."""

import gzip

import pandas as pd
import pytest

from sparkcf.data.attributes import clean_attributes, fit_encoding
from sparkcf.data.columns import ColumnNames, select_kernel
from sparkcf.data.inputs import attribute_rows, rating_rows
from sparkcf.data.kernels import kernel_root
from sparkcf.data.options import TableOptions
from sparkcf.data.ratings import clean_ratings
from sparkcf.data.sources import read_table
from sparkcf.engine.failures import step
from sparkcf.engine.local_runner import LocalRunner
from sparkcf.engine.spark_runner import collect
from sparkcf.errors import InputError

ROWS = [("007", "a", 4.5), ("7", "b", 0.0), ("Josè", "a", 3.0), ("José", "b", -1.0)]
CLEAN = pd.DataFrame(ROWS, columns=["user_id", "item_id", "rating"])
CSV = CLEAN.to_csv(index=False)


def ratings_in(spark, source, **options):
    with step(spark, "read"):
        table = read_table(spark, str(source), "ratings", TableOptions(**options), ColumnNames())
        frame, rules = rating_rows(table, ColumnNames(), None)
        found = clean_ratings(collect(frame), rules)
    assert not found.dropped
    pairs = found.interactions
    return list(zip(found.user_ids[pairs.rows], found.item_ids[pairs.items], pairs.ratings))


FORMS = {
    "comma": CSV,
    "semicolon and decimal comma": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal comma": CLEAN.to_csv(index=False, decimal=","),
    "tab": CSV.replace(",", "\t"),
    "bar": CSV.replace(",", "|"),
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "quotes": CLEAN.to_csv(index=False, quoting=1),
    "spaces": CSV.replace(",", " , "),
    "letter case": CSV.replace("user_id,item_id,rating", "User ID,MOVIEID,Rating"),
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,\n"),
    "title": "Ratings export, March\n\n" + CSV,
    "order and extras": CLEAN.assign(**{"a.b c": "x"}).iloc[:, ::-1].to_csv(),
    "JSON Lines": CLEAN.to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_reads_as_the_clean_table(form, spark, tmp_path):
    (tmp_path / "r.txt").write_bytes(FORMS[form].encode())
    assert ratings_in(spark, tmp_path / "r.txt") == ROWS


def test_gzip_folders_partitions_catalogs_and_other_formats_read_alike(spark, tmp_path):
    (tmp_path / "r.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    (tmp_path / "parts").mkdir()
    CLEAN[:2].to_csv(tmp_path / "parts/1.csv", index=False)
    CLEAN[2:].iloc[:, ::-1].to_csv(tmp_path / "parts/2.csv", index=False, sep=";")
    CLEAN.to_parquet(tmp_path / "by_item", partition_cols=["item_id"])
    for name in ("r.csv.gz", "parts", "by_item"):
        assert ratings_in(spark, tmp_path / name) == ROWS
    spark.createDataFrame(CLEAN).write.format("orc").option("path", str(tmp_path / "orc")).saveAsTable("stars")
    assert ratings_in(spark, "table:default.stars") == ratings_in(spark, tmp_path / "orc", format="orc") == ROWS


@pytest.mark.parametrize("form", ["parquet", "csv", "json"])
def test_partitioning_by_an_id_keeps_its_leading_zeros(form, spark, tmp_path):
    spark.createDataFrame(CLEAN[:2]).write.save(str(tmp_path / "by_user"), form, partitionBy="user_id", header=True)
    assert ratings_in(spark, tmp_path / "by_user") == ROWS[:2]


@pytest.mark.parametrize(
    ("content", "cause", "remedy"),
    [
        (CSV.encode("latin-1"), "ratings.encoding", {"encoding": "ISO-8859-1"}),
        (CSV.encode("utf-16"), "ratings.encoding", {"encoding": "UTF-16"}),
        (CSV.split("\n", 1)[1].encode(), "ratings.columns", {"columns": list(CLEAN)}),
    ],
)
def test_a_message_names_the_option_that_makes_the_file_readable(content, cause, remedy, spark, tmp_path):
    (tmp_path / "r.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        ratings_in(spark, tmp_path / "r.csv")
    assert ratings_in(spark, tmp_path / "r.csv", **remedy) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.encode() + b"1,a,2\n" * 20_000 + "José,c,1\n".encode("latin-1"), "not valid UTF-8"),
        (CSV.encode() + b"1,a,4,5\n", "more cells than its header"),
        (b'{"user": 1, "item": 1, "rating": 1}\n{"user": 2, "it', "not JSON Lines"),
        (b"PAR1 cut short", "cannot read"),
    ],
    ids=["late bad byte", "unquoted decimal comma", "cut JSON", "cut parquet"],
)
def test_what_would_be_misread_is_refused(content, cause, spark, tmp_path):
    (tmp_path / "r").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        ratings_in(spark, tmp_path / "r")


@pytest.mark.parametrize(
    ("log", "data", "name"),
    [
        ("_delta_log/0.json", "day=1", "delta"),
        (".hoodie/a", "2026/12", "hudi"),
        ("metadata/1.metadata.json", "data", "iceberg"),
    ],
)
def test_a_table_format_is_never_read_as_plain_parquet(log, data, name, spark, tmp_path):
    for file in (tmp_path / log, tmp_path / data / "part-0.parquet"):
        file.parent.mkdir(parents=True)
        CLEAN.to_parquet(file)
    for source in (tmp_path, tmp_path / data / "*.parquet")[: 1 if name == "hudi" else 2]:
        with pytest.raises(InputError, match=f"--set ratings.format={name}"):
            ratings_in(spark, source)


def test_attributes_encode_alike_from_typed_columns_and_from_text(spark, tmp_path):
    typed = pd.DataFrame(
        {
            "item_id": range(8),
            "Tags": [["a", "b"], ["b"], [], ["a"]] * 2,
            "in.stock": [True, False, None, True] * 2,
            "unit price": [1.5, 2.25, None, 4.0] * 2,
            "kind": ["x\ny", "z", None, "z"] * 2,
            "since": pd.to_datetime(["2020-01-31", "2021-02-03", None, "2022-03-04"] * 2).date,
        }
    )
    typed.to_parquet(tmp_path / "typed")
    since = ["31/01/2020", "03/02/2021", "", "04/03/2022"] * 2
    text = typed.assign(Tags=typed["Tags"].str.join("|"), since=since, **{"in.stock": ["Yes", "no", "NA", "Y"] * 2})
    (tmp_path / "text").write_text("Items\r\n" + text.to_csv(index=False, sep=";", decimal=",", na_rep="NA"))

    def encoded(name):
        table = read_table(spark, str(tmp_path / name), "items", TableOptions(), ColumnNames())
        frame, rules = attribute_rows(table, ColumnNames())
        rows = clean_attributes(collect(frame), rules).sort_index()
        encoding, _ = fit_encoding(rows, rules, 100)
        return [each.kind for each in encoding.attributes], encoding.encode(rows).toarray().tolist()

    assert encoded("typed")[0] == ["flag", "category", "date", "set", "number"]
    assert encoded("text") == encoded("typed")


def kernel_in(spark, path, content):
    path.write_text(content)
    table = read_table(spark, str(path), "item_kernel", TableOptions(), ColumnNames())
    found = kernel_root(LocalRunner().shard({"kernel": collect(select_kernel(table))}, 1), table.name, 0)
    return list(found.ids), (found.root @ found.root.T).astype(float).round(4).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "x,y,0.5\ny,x,0.5\n",
        "Similarity\na;b;score;\nx;y;0,5;\ny;x;0,5;\n",
        "Similarity,a,b\n0.5,x,y\n0.5,y,x\n",
        pd.DataFrame([[1, 0.5], [0.5, 1]], ["x", "y"], ["x", "y"]).stack().to_csv(),
    ],
    ids=["no header", "title and trailing separators", "column order", "stacked matrix"],
)
def test_kernels_read_alike(content, spark, tmp_path):
    assert kernel_in(spark, tmp_path / "k", content) == (["x", "y"], [[1, 0.5], [0.5, 1]])


@pytest.mark.parametrize(
    ("content", "cause"), [("a,b,c\nx,y,n/a\ny,x,0.5\n", "not finite"), (",x,y,z\nx,1,0,0\n", "square matrix")]
)
def test_a_kernel_is_refused_for_a_bad_first_row_or_more_columns(content, cause, spark, tmp_path):
    with pytest.raises(InputError, match=cause):
        kernel_in(spark, tmp_path / "k", content)
