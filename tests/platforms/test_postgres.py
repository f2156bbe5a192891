"""Scores in a real PostgreSQL, from the classic backend and through Spark Connect."""

import re
import sys
from collections import Counter
from urllib.parse import quote_plus

import pytest

from tests.platforms.servers import HERE, ConnectServer, Postgres, jars
from tests.processes import Process
from tests.support import read, saved

pytestmark = pytest.mark.platforms

ODD_ID = "007'); DROP TABLE theirs; -- é"


@pytest.fixture(scope="module")
def database():
    server = Postgres()
    server.start("-c wal_level=logical -c log_statement=mod")
    yield server
    server.stop()


def statuses(process):
    return [int(line[7:]) for line in process.finish().splitlines() if line.startswith("status ")]


def writers_of_staging_tables(log):
    """For each table, how many connections inserted rows."""
    inserts = re.findall(r'\[(\d+)\] LOG:  execute \S+: INSERT INTO "(sparkcf_staging\w+)"', log)
    return list(Counter(table for _, table in dict.fromkeys(inserts)).values())


def run_all(submit, commands, **options):
    words = (word for command in commands for word in (*command, "--"))
    return submit(HERE / "commands.py", *words, options=["--jars", ",".join(map(str, jars("postgresql")))], **options)


def test_nights_swap_a_table_whole_keep_its_view_and_never_show_the_password(database, cli, submit, served, tmp_path):
    database.sql("CREATE TABLE theirs AS SELECT 1 AS one")
    url, model = f"{database.url}&password={quote_plus(Postgres.PASSWORD)}", ["--model", served("bias")]
    night = ["recommend", *model, "--verbose", "--status-file", tmp_path / "status", "--output"]
    odd = ["--for-users", saved(tmp_path / "odd", user_id=["5", ODD_ID]), "--nested"]
    first = run_all(submit, [[*night, url, "--table", "Scores", "--top-k", 2]])
    assert statuses(first) == [0]
    database.sql("CREATE VIEW firsts AS SELECT * FROM scores WHERE rank = 1")
    nights = [
        [*night, url, "--table", "scores", "--top-k", 3, "--overwrite"],
        [*night, url, "--table", "public.lists", *odd],
        [*night, url, "--table", "scores"],
        [*night, url, "--table", "theirs", "--overwrite"],
        [*night, url, "--table", "x; DROP TABLE theirs"],
        [*night, url + "x", "--table", "scores", "--overwrite"],
        [*night, url, "--table", "scores", "--overwrite", "--explain"],  # the view needs the old columns
        [*night, url, "--table", "scores", "--overwrite", "--for-users", saved(tmp_path / "one", user_id=[5])],
        [*night, url.replace(str(database.port), "1"), "--table", "scores", "--overwrite"],
    ]
    (tmp_path / "events").mkdir()
    conf = {
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": tmp_path / "events",
        "spark.eventLog.compress": "false",
    }
    process, seen = run_all(submit, nights, conf=conf), set()
    while process.popen.poll() is None:
        seen.add(database.sql("SELECT count(*) FROM scores"))
    assert statuses(process) == [0, 0, 2, 2, 2, 2, 2, 3, 1] and seen == {"800", "1200"}, process.output
    cli("recommend", *model, "--top-k", 3, "--output", tmp_path / "scores")
    expected = read(tmp_path / "scores").query("rank == 1")["item_id"].astype(str).tolist()
    assert database.sql("SELECT item_id FROM firsts ORDER BY user_id").split() == expected
    assert database.sql("SELECT user_id, cardinality(items) FROM lists ORDER BY 1") == f"{ODD_ID}|10\n5|10"
    assert database.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1").split() == [
        "lists",
        "scores",
        "theirs",
    ]
    written = [
        first.log,
        process.log,
        tmp_path / "status",
        *(each for each in (tmp_path / "events").rglob("*") if each.is_file()),
    ]
    assert [each for each in written if b"9d41" in each.read_bytes()] == []


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = ConnectServer(
        tmp_path_factory.mktemp("connect"), options=["--jars", ",".join(map(str, jars("postgresql")))]
    )
    try:
        started.wait()
        yield started
    finally:
        started.process.kill()


def through_connect(server, script, commands, folder):
    words = (word for command in commands for word in (*command, "--"))
    command = [sys.executable, HERE / script, *words]
    return Process(command, folder / "client.log", SPARK_REMOTE=server.url, PGPASSWORD=Postgres.PASSWORD)


def test_through_spark_connect_with_the_password_in_the_environment(database, server, served, tmp_path):
    for top_k in (2, 1):
        flags = ["--remote", server.url, "--output", database.url, "--table", "alike", "--overwrite", "--top-k", top_k]
        command = [sys.executable, "-m", "sparkcf", "similar", "--model", served("bias"), *flags]
        Process(command, tmp_path / "client.log", PGPASSWORD=Postgres.PASSWORD).finish()
        assert database.sql("SELECT count(*) FROM alike") == str(150 * top_k)


def test_serverless_writes_by_the_platforms_own_source_and_drops_no_option(database, server, served, tmp_path):
    night = ["similar", "--model", served("bias"), "--table", "serverless", "--overwrite", "--top-k", 2, "--output"]
    nights = [[*night, database.url], [*night, f"{database.url}&sslmode=prefer"]]
    process = through_connect(server, "serverless.py", nights, tmp_path)
    assert statuses(process) == [0, 2] and "does not take sslmode" in process.output, process.output
    assert database.sql("SELECT count(*) FROM serverless") == "300"


def test_a_published_table_is_replaced_over_few_connections_and_alone_is_sent(database, server, served, tmp_path):
    earlier = database.log()
    database.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    database.sql("SELECT pg_create_logical_replication_slot('subscriber', 'pgoutput')")
    night = ["recommend", "--model", served("bias"), "--table", "published", "--overwrite", "--top-k"]
    nights = [[*night, 2, "--output", database.url], [*night, 3, "--output", f"{database.url}&numPartitions=1"]]
    process = through_connect(server, "commands.py", nights, tmp_path)
    assert statuses(process) == [0, 0] and "replica identity is now FULL" in process.output, process.output
    sent = database.sql(
        "SELECT encode(substr(data, 1, 48), 'escape') FROM pg_logical_slot_get_binary_changes("
        "'subscriber', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')"
    )
    database.sql("DROP PUBLICATION everything")
    kinds = [line[:1] for line in sent.splitlines()]
    assert (kinds.count("I"), kinds.count("D")) == (800 + 1200, 800) and "sparkcf_staging" not in sent
    assert database.sql("SELECT count(*) FROM published") == "1200"
    assert writers_of_staging_tables(database.log()[len(earlier) :]) == [4, 1]


def test_a_database_with_no_connection_to_spare_is_status_1(server, served, tmp_path):
    full = Postgres()
    full.start("-c max_connections=3 -c superuser_reserved_connections=2")
    try:
        full.sql(f"CREATE ROLE nightly LOGIN PASSWORD '{Postgres.PASSWORD}'")
        with full.connection_held():
            url = full.url.replace("user=shop", "user=nightly")
            night = ["recommend", "--model", served("bias"), "--output", url, "--table", "scores"]
            process = through_connect(server, "commands.py", [night], tmp_path)
            assert statuses(process) == [1] and "remaining connection slots" in process.output, process.output
    finally:
        full.stop()


def test_a_missing_driver_is_named(cli, served):
    url = "jdbc:postgresql://127.0.0.1:1/shop"
    assert "--jars" in cli.refused("recommend", "--model", served("bias"), "--output", url, "--table", "scores")
