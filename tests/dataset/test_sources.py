"""One small data set in every form that people keep it in. What is read must be the same, so nothing is trained."""

import csv
import gzip
import io
import re
import shlex
from contextlib import nullcontext

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sparkcf.backends.failures import step
from sparkcf.backends.frames import collect
from sparkcf.backends.local import LocalBackend
from sparkcf.cli.config import apply_assignments
from sparkcf.dataset.cleaning.ratings import clean_ratings
from sparkcf.dataset.columns.attributes import attribute_rows, kernel_rows
from sparkcf.dataset.columns.interactions import as_ratings
from sparkcf.dataset.inputs import rating_rows
from sparkcf.errors import InputError
from sparkcf.features.attributes import clean_attributes
from sparkcf.features.fitting import fit_encoding
from sparkcf.features.kernels import kernel_root
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.reader import TableReader
from sparkcf.io.roles import TableRole
from sparkcf.io.sources import read_table
from sparkcf.io.table import TableOptions

ROWS = [("007", "a", 4.5), ("7", "b", 0.0), ("Josè", "a", 3.0), ("José", "b", -1.0)]
CLEAN = pd.DataFrame(ROWS, columns=["user_id", "item_id", "rating"])
CSV = CLEAN.to_csv(index=False)


def ratings_in(spark, source, **options):
    with step(spark, "read"):
        table = read_table(spark, str(source), TableRole("ratings"), TableOptions(**options), ColumnNames())
        frame, rules = rating_rows(as_ratings(table, ColumnNames()), None)
        found = clean_ratings(collect(frame), rules)
    assert not found.dropped and not found.time_fault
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


def advised(error, role="ratings", which=slice(1)):
    """The options that a message offers, by way of the shell and of --set."""
    offered, tables = re.findall(r"--set ('[^']*'|\S*[^\s.)])", str(error.value))[which], {}
    apply_assignments([shlex.split(each)[0] for each in offered], tables)
    return vars(TableOptions.build(role, tables[role]))


NOTED = CLEAN.assign(note=["fine", 'a "b", c', "x", "y"])
ADVICE = {
    "Latin-1": (CSV.encode("latin-1"), "not UTF-8", slice(1)),
    "no header": (CSV.split("\n", 1)[1], "no header", slice(1)),
    "no header and spaces": (CSV.split("\n", 1)[1].replace(",", " "), "no header", slice(2)),
    "double colons": (CSV.replace(",", "::"), "separated by", slice(1)),
    "prose like a row": (NOTED.assign(note="Sizes:\nsmall,9,4,ok").to_csv(index=False), "line break", slice(1)),
    "stray quote": (
        NOTED.assign(note='"a').to_csv(index=False, sep="\t", quoting=3, quotechar="'"),
        "quote",
        slice(1, 2),
    ),
    "backslashes": (NOTED.to_csv(index=False, doublequote=False, escapechar="\\"), "backslash", slice(1)),
    "no last cell": (CSV.replace("rating\n", "rating,time\n"), "fewer cells", slice(1)),
    "JSON array": (CLEAN.to_json(orient="records", indent=1), "not JSON Lines", slice(1)),
    "JSON in Latin-1": (
        CLEAN.to_json(orient="records", lines=True, force_ascii=False).encode("latin-1"),
        "not valid",
        slice(1),
    ),
}


@pytest.mark.parametrize("case", ADVICE)
def test_a_message_names_the_option_that_makes_the_file_readable(case, spark, tmp_path):
    content, cause, which = ADVICE[case]
    (tmp_path / "r").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=cause) as error:
        ratings_in(spark, tmp_path / "r")
    assert ratings_in(spark, tmp_path / "r", **advised(error, which=which)) == ROWS


def test_utf16_is_read_once_it_is_named(spark, tmp_path):
    (tmp_path / "r").write_bytes(CSV.encode("utf-16"))
    with pytest.raises(InputError, match="UTF-16"):
        ratings_in(spark, tmp_path / "r")
    assert ratings_in(spark, tmp_path / "r", encoding="UTF-16") == ROWS


def test_json_lines_are_never_read_as_one_object(spark, tmp_path):
    (tmp_path / "r").write_text(FORMS["JSON Lines"])
    with pytest.raises(InputError, match="would read one"):
        ratings_in(spark, tmp_path / "r", options={"multiLine": True})


def test_a_valid_replacement_character_is_text_like_any_other(spark, tmp_path):
    (tmp_path / "r").write_text(CSV + "\n" * 70_000 + "\ufffd,a,1\n")
    assert ratings_in(spark, tmp_path / "r") == [*ROWS, ("\ufffd", "a", 1)]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_folder_gives_the_files_that_spark_would_read(form, spark, tmp_path, caplog):
    def write(name, rows=CLEAN.assign(user_id="old")):  # noqa: B008
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        getattr(rows, f"to_{form}")(tmp_path / name, index=False)

    for name in ("log/archive/old", "glob/_temporary/part", "mixed/archive/old", "beside/old"):
        write(name)
    for name in ("log/new", "glob/new", "dated/_dt=1/new", "nested/2026/12/new", "mixed/dt=1/new", "beside/dt=1/new"):
        write(name, CLEAN)
    (tmp_path / "glob/._SUCCESS.crc").write_bytes(b"crc\0\0\2\0")
    for source in ("glob/*", "dated", "nested"):
        assert ratings_in(spark, tmp_path / source) == ROWS and not caplog.text
    for source, said in {"log": "archive/old", "beside": "such as old"}.items():
        with pytest.raises(InputError, match=said):
            ratings_in(spark, tmp_path / source)
        assert ratings_in(spark, tmp_path / source, options={"recursiveFileLookup": False}) == ROWS
    with pytest.raises(InputError, match="archive/old"):
        ratings_in(spark, tmp_path / "log", format=form)
    with pytest.raises(InputError, match="mixes partitions") as error:
        ratings_in(spark, tmp_path / "mixed")
    for source in ("mixed", "log"):
        assert {user for user, _, _ in ratings_in(spark, tmp_path / source, **advised(error))} > {"old", "007"}


@pytest.mark.parametrize("form", ["csv", "parquet", "nanoseconds"])
def test_a_column_that_only_newer_files_have_is_read(form, spark, tmp_path):
    old = pd.DataFrame({"user_id": [1], "item_id": [2], "rating": [1]})
    when = pd.to_datetime(["2026-01-02", "2026-01-01"])
    new = pd.DataFrame({"user_id": 1, "item_id": 2, "rating": [5, 2], "timestamp": when})
    if form == "nanoseconds":  # and ids as pandas leaves them after a gap
        new = new.astype({"timestamp": "datetime64[ns]", "user_id": float})
    else:
        new = new.astype({"timestamp": "datetime64[us]"})
    for day, rows in enumerate((old, new)):
        (folder := tmp_path / f"day={day}").mkdir()
        (rows.to_csv if form == "csv" else rows.to_parquet)(folder / "part", index=False)
    assert ratings_in(spark, tmp_path) == [("1", "2", 5)]


def test_pandas_times_are_read_as_times(spark, tmp_path):
    CLEAN.assign(time=pd.Timestamp("2026-01-02 03:04:05.000006789", tz="UTC")).to_parquet(tmp_path / "r")
    for _ in range(2):  # the first reading changes the session
        table = read_table(spark, str(tmp_path / "r"), TableRole("ratings"), TableOptions(), ColumnNames())
        assert rating_rows(as_ratings(table, ColumnNames()), None)[0].head()["time"] == pytest.approx(
            1767323045.000006, abs=1e-6
        )


def test_files_of_one_folder_must_agree_on_their_ids(spark, tmp_path):
    (tmp_path / "1.csv").write_text(CSV)
    (tmp_path / "2.csv").write_text(CSV.replace("user_id", "client"))
    with pytest.raises(InputError, match=r'2\.csv lacks the column "user_id"'):
        ratings_in(spark, tmp_path)


PIECES = ["ok", " ", ",", ";", "\t", "|", '"', "\\", "\n", "\r\n", "\n8,c,2,x", "\n8\tc\t2\tx"]


@pytest.mark.cluster
@given(
    notes=st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), min_size=4, max_size=4),
    order=st.permutations(["user_id", "item_id", "rating", "note"]),
    users=st.sampled_from(
        [[1, 2, 3, 4], ["u1", "u2", "u3", "u4"], ["007", "7", "Josè", "José"], ['a"b', "c,d", "e;f", "g"]]
    ),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
        }
    ),
    backslashes=st.booleans(),
    multi_line=st.booleans(),
    blank_lines=st.sampled_from([0, 70_000]),  # a long file may take the quicker reader
)
def test_a_table_is_read_as_written_or_refused(
    notes, order, users, dialect, backslashes, multi_line, blank_lines, spark, tmp_path_factory
):
    # A line that ends in \" may close "C:\", and what follows may be a row: such bytes spell two tables.
    assume(not (backslashes and any(re.search('"\r?\n8', note) for note in notes)))
    table, written = CLEAN.assign(user_id=users, note=notes)[order], io.StringIO()
    escaping = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL} if backslashes else {}
    csv.writer(written, **dialect | escaping).writerows([order, *table.itertuples(index=False)])
    (path := tmp_path_factory.mktemp("table") / "r").write_bytes(written.getvalue().encode() + b"\n" * blank_lines)
    try:
        found = ratings_in(spark, path, options={"multiLine": True} if multi_line else {})
    except InputError:
        assert backslashes or (not multi_line and "\n" in "".join(notes))
    else:
        assert found == sorted(zip(map(str, users), table["item_id"], table["rating"]))


@pytest.mark.parametrize(
    ("last", "fault"),
    [
        ('"5","a ""b"", c\\d",4\r\n,,\n', None),
        ("5,a\n", "fewer cells"),
        ("5,a,1,2\n", "more cells"),
        ('5,"a,1\n', "still open"),
        ('5,"a\\",b",1\n', "backslash"),
    ],
)
@pytest.mark.parametrize("rows", [3, 9000], ids=["on the driver", "on the executors"])
def test_a_broken_row_is_found_at_the_end_of_any_file(last, fault, rows, spark, tmp_path):
    (tmp_path / "r").write_bytes(("\ufeffuser,item,rating\n" + "1000,a,1\n" * rows + last).encode())
    with pytest.raises(InputError, match=fault) if fault else nullcontext():
        assert TableReader(spark).read(tmp_path / "r", "ratings").frame.count() == rows + 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.encode() + b"1,a,2\n" * 20_000 + "José,c,1\n".encode("latin-1"), "not valid UTF-8"),
        (CSV.encode() + b"1,a,2\n" * 20_000 + b"1,a\n", "fewer cells"),
        (b'note,user,item,rating\nok,1,a,4\n"\nsizes,8,9,10\nfit",2,a,3\n', "still open at a line break"),
        (CSV.encode() + b"1,a,4,5\n", "more cells than its header"),
        (b'{"user": 1, "item": 1, "rating": 1}\n{"user": 2, "it', "not JSON Lines"),
        (b"PAR1 cut short", "cannot read"),
    ],
    ids=["late bad byte", "late short row", "opening line break", "unquoted decimal comma", "cut JSON", "cut parquet"],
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
        table = read_table(spark, str(tmp_path / name), TableRole("items"), TableOptions(), ColumnNames())
        frame, rules = attribute_rows(table, ColumnNames())
        rows = clean_attributes(collect(frame), rules).sort_index()
        encoding, _ = fit_encoding(rows, rules, 100)
        return [each.kind for each in encoding.attributes], encoding.encode(rows).toarray().tolist()

    assert encoded("typed")[0] == ["flag", "category", "date", "set", "number"]
    assert encoded("text") == encoded("typed")


def items_in(spark, path, **options):
    with step(spark, "read"):
        table = read_table(spark, str(path), TableRole("items"), TableOptions(**options), ColumnNames())
        frame, rules = attribute_rows(table, ColumnNames())
        return clean_attributes(collect(frame), rules).sort_index()


@pytest.mark.parametrize("later", ['12" vinyl', 'vinyl 12"', '"Other'])
def test_a_stray_quote_never_swallows_rows(later, spark, tmp_path):
    (tmp_path / "i").write_text(f'id\ttitle\tgenre\n1\t"Boats\ta\n2\tCars\tb\n3\t{later}\ta\n4\tEnd\tb\n')
    with pytest.raises(InputError, match="stray quote") as error:
        items_in(spark, tmp_path / "i")
    assert list(items_in(spark, tmp_path / "i", **advised(error, "items"))["genre"]) == ["a", "b", "a", "b"]


def test_a_value_that_looks_like_rows_can_be_declared_one(spark, tmp_path):
    (tmp_path / "i").write_text('id,parts\n1,"box\n2,lid"\n3,cup\n')
    with pytest.raises(InputError, match="really one value") as error:
        items_in(spark, tmp_path / "i")
    assert list(items_in(spark, tmp_path / "i", **advised(error, "items", slice(1, 2))).index) == ["1", "3"]


def test_named_columns_never_make_a_row_of_the_header(spark, tmp_path):
    (tmp_path / "i").write_text("sku,shade\n1,red\n2\n3,blue\n4,red\n")
    assert list(items_in(spark, tmp_path / "i", columns=["id", "shade"]).index) == list("1234")
    with pytest.raises(InputError, match="looks like a header") as error:
        items_in(spark, tmp_path / "i", columns=["id", "colour"])
    assert list(
        items_in(spark, tmp_path / "i", **advised(error, "items") | {"columns": ["id", "colour"]}).index
    ) == list("1234")


def kernel_in(spark, path, content):
    path.write_text(content)
    table = read_table(spark, str(path), TableRole("item_kernel"), TableOptions(), ColumnNames())
    found = kernel_root(LocalBackend().shard({"kernel": collect(kernel_rows(table, ColumnNames()))}, 1), table.name, 0)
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
