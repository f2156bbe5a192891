"""The backend for a Spark Connect session. It does without caching, artifacts and settings where they are refused."""

import logging
import pickle
import re
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.backends.backend import Accumulator, Batches, MakeTable, R, Shards, Shared, SparkBackend, T
from sparkcf.backends.connect.rows import collected
from sparkcf.backends.connect.shards import gathered
from sparkcf.backends.failures import root_cause
from sparkcf.backends.files import Location
from sparkcf.backends.frames import pieces_by_shard
from sparkcf.backends.libraries import examine, require_on_driver, require_on_executors
from sparkcf.backends.row_blocks import pickled
from sparkcf.backends.scratch import SCRATCH_VARIABLE, Scratch
from sparkcf.backends.settings import spark_setting
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.errors import InputError

log = logging.getLogger(__name__)

# A request to the server may hold 128 MB, and a plan may hold several values.
_LARGEST_IN_A_CLOSURE = 32 << 20
_REPORTS = "_sparkcf_reports"


class ConnectBackend(SparkBackend):
    def __init__(self, spark: SparkSession) -> None:
        self._spark, self._may_cache = spark, True
        self._keys = cache(self._partition_keys)
        self.scratch = Scratch(self.location, self._usual_scratch)

    @cached_property
    def parallelism(self) -> int:  # type: ignore[override]
        partitions = self._spark.range(100_000).select(F.spark_partition_id().alias("number"))
        return partitions.select(F.max("number")).collect()[0][0] + 1

    def location(self, path: str) -> Location:
        return ArrowLocation(self._spark, path)

    def ship(self, archive: Path) -> None:
        try:
            self._spark.addArtifacts(str(archive), pyfile=True)
        except Exception as error:  # `check` finds out whether the platform has installed it there
            log.debug(f"The server took no copy of sparkcf: {root_cause(error)}")

    def check(self) -> None:
        numpy = require_on_driver()
        try:
            reports = self.run_tasks(lambda _: examine(), [None])
        except PySparkException as error:
            if not re.search(r"different version|No module named|must be installed|Cannot run program", str(error)):
                raise
            raise InputError(
                f"the server's Python cannot run sparkcf: {root_cause(error)}. It needs this client's minor version "
                "of Python, numpy, scipy, pandas and pyarrow; and sparkcf too, if it takes no artifacts."
            ) from None
        require_on_executors(reports, numpy)

    def share(self, value: T) -> Shared[T]:
        if len(content := pickled(value)) <= _LARGEST_IN_A_CLOSURE:
            return _Pickled(content)
        with tempfile.TemporaryDirectory(prefix="sparkcf-") as folder:
            (file := Path(folder, f"sparkcf-{uuid.uuid4().hex}")).write_bytes(content)
            try:
                self._spark.addArtifacts(str(file), file=True)
            except Exception as error:
                log.debug(f"The server took no file, so {len(content):,} bytes go in the plan: {root_cause(error)}")
                return _Pickled(content)
        return _Pickled(file.name)

    def accumulator(self) -> Accumulator[Any]:
        return _Observed()

    def run_tasks(self, function: Callable[[T], R], values: Sequence[T]) -> list[R]:
        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, R]]:
            return ((number, function(values[number])) for batch in batches for number in batch.column(0).to_pylist())

        results = dict(collected(self._spark.range(len(values), numPartitions=len(values)), run))
        return [results[number] for number in range(len(values))]

    def shard(self, frames: Mapping[str, DataFrame], count: int) -> Shards[ShardTables]:
        pieces = pieces_by_shard(frames, count)
        return gathered(self, lambda: pieces, ShardTables.of, count, read=_named_pieces)

    def persisted(self, frame: DataFrame) -> DataFrame | None:
        if self._may_cache:
            try:
                return frame.persist()
            except PySparkException as error:
                log.info(f"This platform refuses to cache, so shards go to a scratch folder ({root_cause(error)}).")
                self._may_cache = False
        return None

    def spread(self, frame: DataFrame, count: int, tasks: int) -> DataFrame:
        """Its first column is from 0 to `count`, and each partition gets a run of those."""
        task = (F.col(frame.columns[0]).cast("long") * tasks / count).cast("int")
        return frame.repartition(tasks, F.element_at(F.array(*map(F.lit, self._keys(tasks))), task + 1))

    def _partition_keys(self, tasks: int) -> list[int]:
        """For each partition, a number that hashes to it. The partitions' own numbers would collide."""
        numbers = self._spark.range(40 * tasks, numPartitions=1).select(F.col("id").cast("int").alias("key"))
        keys = {row[0]: row[1] for row in numbers.select(F.pmod(F.hash("key"), F.lit(tasks)), "key").collect()}
        return [keys.get(task, task) for task in range(tasks)]

    def _usual_scratch(self) -> str:
        if not (warehouse := spark_setting(self._spark, "spark.sql.warehouse.dir", with_default=True)):
            raise InputError(f"this job needs a scratch folder. Set {SCRATCH_VARIABLE} to one, such as in a volume.")
        return f"{warehouse}/_sparkcf-scratch"


class _Pickled(Shared[T]):
    """Its bytes, or the name of the artifact that holds them."""

    def __init__(self, content: bytes | str) -> None:
        self._content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pickled, (self._content,)

    @cached_property
    def value(self) -> T:  # type: ignore[override]
        if isinstance(self._content, bytes):
            return pickle.loads(self._content)
        from pyspark import SparkFiles  # only executors have it

        return pickle.loads(Path(SparkFiles.get(self._content)).read_bytes())


class _Observed(Accumulator[T]):
    """Its values ride on rows of their own, which an observation collects and a filter then drops."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, T] = {}
        self._observations: list[Observation] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Observed, ()

    def add(self, key: Hashable, value: T) -> None:
        self._waiting[key] = value

    def values(self) -> list[T]:
        reports = (report for each in self._observations for report in each.get.get(_REPORTS, ()))
        return list({key: value for report in reports for key, value in pickle.loads(report).items()}.values())

    def table(self, make: MakeTable, function: Batches, schema: str) -> DataFrame:
        self._observations.append(observation := Observation())
        rows = make(partial(self._with_reports, function), f"{schema}, {_REPORTS} binary")
        observed = rows.observe(observation, F.collect_list(_REPORTS).alias(_REPORTS))
        return observed.where(F.isnull(_REPORTS)).drop(_REPORTS)

    def _with_reports(self, function: Batches, given: Any) -> Iterator[pa.RecordBatch]:
        for batch in function(given):
            names = [*batch.schema.names, _REPORTS]
            yield pa.record_batch([*batch.columns, pa.nulls(len(batch), pa.binary())], names)
            if self._waiting:
                yield pa.record_batch(
                    [*(pa.nulls(1, each.type) for each in batch.columns), [pickle.dumps(self._waiting)]], names
                )
                self._waiting.clear()


def _named_pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, tuple[str, bytes] | None]]:
    for batch in batches:
        for destination, name, piece in zip(*(each.to_pylist() for each in batch.columns)):
            yield destination, (name, piece) if name else None
