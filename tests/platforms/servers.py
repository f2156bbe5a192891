"""Real servers on loopback, and what they need."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from pyarrow import fs

from tests.processes import SPARK_BIN, Process

HERE, CACHE = Path(__file__).parent, Path.home() / ".cache" / "sparkcf-tests"
SPARK_JARS = SPARK_BIN.parent / "jars"
HADOOP = re.search(r"api-(.*)\.jar", next(SPARK_JARS.glob("hadoop-client-api-*")).name)[1]
KEYS = {"admin": "admin-secret-1f9c", "team": "team-secret-77ab"}
_INSTALL = {
    "initdb": "PostgreSQL: apt install postgresql, and put /usr/lib/postgresql/*/bin on the PATH",
    "mvn": "Maven and a JDK: apt install maven openjdk-17-jdk-headless",
    "weed": "SeaweedFS: micromamba create -p FOLDER -c conda-forge seaweedfs, and put FOLDER/bin on the PATH",
}


def program(name):
    return shutil.which(name) or pytest.fail(f"These tests need {_INSTALL[name]}", pytrace=False)


def jars(profile):
    """Through Maven, so that its settings for mirrors apply."""
    folder = CACHE / f"{profile}-{HADOOP}"
    options = [f"-P{profile}", f"-Dhadoop={HADOOP}", f"-DoutputDirectory={folder}", "-f", HERE / "pom.xml"]
    subprocess.run([program("mvn"), "--quiet", "--batch-mode", "dependency:copy-dependencies", *options], check=True)
    return sorted(folder.glob("*.jar"))


def python_with(name, *requirements):
    """The `bin` of an environment that lacks sparkcf."""
    if not (CACHE / name / "bin").exists():
        venv.create(CACHE / name, with_pip=True)
    subprocess.run([CACHE / name / "bin/pip", "install", "--quiet", *requirements], check=True)
    return CACHE / name / "bin"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port):
    time.sleep(0.2)
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Hadoop:
    def __init__(self, folder):
        logging = [jar for pattern in ("log4j-*", "slf4j-api-*") for jar in SPARK_JARS.glob(pattern)]
        self._class_path = ":".join(map(str, [*logging, *jars("minicluster")]))
        opened = ["--add-opens", "java.base/java.lang=ALL-UNNAMED"]
        self.process = Process(
            ["java", "-Xmx1g", *opened, "-cp", self._class_path, HERE / "MiniCluster.java", folder], folder / "log"
        )
        self.conf = folder / "conf"

    def wait(self):
        self.process.until("Ready at ")

    def shell(self, *words):
        command = ["java", "-cp", f"{self.conf}:{self._class_path}", "org.apache.hadoop.fs.FsShell", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


class ObjectStore:
    """SeaweedFS, with the bucket `lake`. The user `team` may use only `lake/team/`."""

    def __init__(self, folder):
        self._folder, self._ports = folder, free_ports(8)
        self.endpoint = f"http://127.0.0.1:{self._ports[0]}"
        verbs = ("Read", "Write", "List")
        actions = {"admin": ["Admin", *verbs], "team": [f"{verb}:lake/team/*" for verb in verbs]}
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": secret}], "actions": actions[name]}
            for name, secret in KEYS.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        self.files = fs.S3FileSystem(
            access_key="admin",
            secret_key=KEYS["admin"],
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )

    def start(self):
        names = [f"-{server}.port{kind}" for server in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        options = [f"{name}={port}" for name, port in zip(names, self._ports)]
        options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        options += ["-s3", f"-s3.config={self._folder}/s3.json", f"-dir={self._folder}", "-volume.minFreeSpace=0"]
        options += ["-volume.max=100", "-master.volumeSizeLimitMB=100", "-master.electionTimeout=1s"]
        self.process = Process([program("weed"), "server", *options], self._folder / f"{time.time()}.log")
        self.process.until(self._takes_a_file)

    def s3a(self, user="admin"):
        """With the endpoint, the region and the keys given, the SDK looks for no metadata service."""
        settings = {"endpoint": self.endpoint, "endpoint.region": "us-east-1", "path.style.access": "true"}
        settings |= {"access.key": user, "secret.key": KEYS[user], "attempts.maximum": 1, "retry.limit": 1}
        settings |= {"aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"}
        settings["multiobjectdelete.enable"] = "false"  # unlike S3, this server checks that against the whole bucket
        return {f"spark.hadoop.fs.s3a.{name}": value for name, value in settings.items()}

    def _takes_a_file(self):
        if not is_listening(self._ports[0]):
            return False
        with suppress(OSError):
            self.files.create_dir("lake")
            with self.files.open_output_stream("lake/ready") as file:
                file.write(b"x" * 2000)
            return True


class Postgres:
    """With the database `postgres`, which the user `shop` owns."""

    PASSWORD = "shop secret&9d41"

    def __init__(self):
        self.port, self._folder = free_ports(1)[0], tempfile.TemporaryDirectory()
        self.url, folder = f"jdbc:postgresql://127.0.0.1:{self.port}/postgres?user=shop", Path(self._folder.name)
        (folder / "password").write_text(self.PASSWORD)
        self._owner = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._owner:
            shutil.chown(folder, self._owner)
        self._bin = Path(program("initdb")).resolve().parent
        self._run(
            "initdb", "--username=shop", "--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-locale"
        )

    def start(self, options=""):
        self._run("pg_ctl", "start", "--log=log", "-o", f"-h 127.0.0.1 -p {self.port} -k '' {options}")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def log(self):
        return Path(self._folder.name, "log").read_text()

    def sql(self, statement):
        with self._psql() as client:
            printed = client.communicate(statement)[0]
        assert client.returncode == 0, statement
        return printed.strip()

    @contextmanager
    def connection_held(self):
        with self._psql() as client:
            print("SELECT 1;", file=client.stdin, flush=True)
            assert client.stdout.readline() == "1\n"
            yield
            client.communicate()

    def _psql(self):
        command = [self._bin / "psql", "-h", "127.0.0.1", "-p", str(self.port), "-U", "shop"]
        command += ["-XAt", "--set=ON_ERROR_STOP=1", "postgres"]
        environment = os.environ | {"PGPASSWORD": self.PASSWORD, "PGCLIENTENCODING": "UTF8"}
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def _run(self, name, *options):
        subprocess.run([self._bin / name, "-D", "data", *options], cwd=self._folder.name, user=self._owner, check=True)


class ConnectServer:
    """Its Python lacks sparkcf, so the client must send that. All that it writes for itself is in its `folder`."""

    def __init__(self, folder, python=sys.executable, conf=None, options=()):
        self._port = port = free_ports(1)[0]
        self.folder = folder
        (folder / "temporary").mkdir()
        self.url = f"sc://127.0.0.1:{port}"
        settings = {"spark.connect.grpc.binding.port": port, "spark.connect.grpc.binding.address": "127.0.0.1"}
        settings |= {
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": 2,
            "spark.log.level": "WARN",
            "spark.local.dir": folder / "temporary",
            "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={folder / 'temporary'}",
            **(conf or {}),
        }
        command = [SPARK_BIN / "spark-submit", "--master", "local[2]", "--driver-memory", "4g", *options]
        command += [part for name, value in settings.items() for part in ("--conf", f"{name}={value}")]
        command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
        self.process = Process(command, folder / "log", PYSPARK_PYTHON=python)

    def wait(self):
        self.process.until(lambda: is_listening(self._port))
