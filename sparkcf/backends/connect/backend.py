"""The backend for a Spark Connect session. It does without caching, artifacts and settings where they are refused."""

import logging
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.backends.backend import Accumulator, R, Shards, Shared, SparkBackend, T
from sparkcf.backends.connect.reports import ObservedAccumulator
from sparkcf.backends.connect.rows import collected
from sparkcf.backends.connect.shards import gathered
from sparkcf.backends.connect.sharing import Sharing
from sparkcf.backends.failures import is_outage, root_cause
from sparkcf.backends.files import Location
from sparkcf.backends.frames import pieces_by_shard
from sparkcf.backends.libraries import examine, require_on_driver, require_on_executors
from sparkcf.backends.scratch import SCRATCH_VARIABLE, Scratch
from sparkcf.backends.settings import setting_for_now, spark_setting
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.errors import InputError

log = logging.getLogger(__name__)

_SHUFFLE_CLEANUP = "spark.sql.shuffleDependency.fileCleanup.enabled"  # the name that every Spark 4 takes


class ConnectBackend(SparkBackend):
    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._sharing = Sharing(spark, self)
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
        return self._sharing.share(value)

    def accumulator(self) -> Accumulator[Any]:
        return ObservedAccumulator()

    def run_tasks(self, function: Callable[[T], R], values: Sequence[T]) -> list[R]:
        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, R]]:
            return ((number, function(values[number])) for batch in batches for number in batch.column(0).to_pylist())

        results = dict(collected(self._spark.range(len(values), numPartitions=len(values)), run))
        return [results[number] for number in range(len(values))]

    def shard(self, frames: Mapping[str, DataFrame], count: int) -> Shards[ShardTables]:
        pieces = pieces_by_shard(frames, count)
        return gathered(self, lambda: pieces, ShardTables.of, count, read=_named_pieces)

    def persisted(self, frame: DataFrame) -> DataFrame | None:
        if not self._may_cache:
            return None
        with self._without_cloning():
            return frame.persist()

    @contextmanager
    def _without_cloning(self) -> Iterator[None]:
        """To cache a table, Spark would clone the session only to turn these off, and copy every artifact for it."""
        with (
            setting_for_now(self._spark, "spark.sql.sources.bucketing.autoBucketedScan.enabled", "false"),
            setting_for_now(self._spark, "spark.sql.adaptive.applyFinalStageShuffleOptimizations", "false"),
        ):
            yield

    @cached_property
    def _may_cache(self) -> bool:
        """It is tried on a trivial table, so that a real one's failure is never taken for a refusal."""
        trivial = self._spark.range(1).select(F.lit(uuid.uuid4().hex))
        try:
            with self._without_cloning():
                trivial.persist().unpersist()
        except PySparkException as error:
            if is_outage(error):
                raise
            log.info(f"This platform refuses to cache, so shards go to a scratch folder ({root_cause(error)}).")
            return False
        return True

    def removing_shuffles(self) -> AbstractContextManager[None]:
        """A query inside deletes its shuffle's files as it ends. They would wait for the JVM's garbage collector."""
        return setting_for_now(self._spark, _SHUFFLE_CLEANUP, "true")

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


def _named_pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, tuple[str, bytes] | None]]:
    for batch in batches:
        for destination, name, piece in zip(*(each.to_pylist() for each in batch.columns)):
            yield destination, (name, piece) if name else None
