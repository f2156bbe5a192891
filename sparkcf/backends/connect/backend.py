"""The backend for a Spark Connect session. It does without caching, artifacts and settings where they are refused."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.backends.backend import Accumulator, R, Shards, Shared, SparkBackend, T
from sparkcf.backends.connect.placement import Placement
from sparkcf.backends.connect.reports import ObservedAccumulator
from sparkcf.backends.connect.rows import collected
from sparkcf.backends.connect.shards import gathered
from sparkcf.backends.connect.sharing import Sharing
from sparkcf.backends.failures import root_cause
from sparkcf.backends.files import Location
from sparkcf.backends.frames import pieces_by_shard
from sparkcf.backends.libraries import examine, require_on_driver, require_on_executors
from sparkcf.backends.scratch import SCRATCH_VARIABLE, Scratch
from sparkcf.backends.settings import spark_setting
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.errors import InputError

log = logging.getLogger(__name__)


class ConnectBackend(SparkBackend):
    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._sharing = Sharing(spark, self)
        self._placement = Placement(spark)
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
        return gathered(self, self._placement, lambda: pieces, ShardTables.of, count, read=_named_pieces)

    def _usual_scratch(self) -> str:
        warehouse = spark_setting(self._spark, "spark.sql.warehouse.dir", with_default=True)
        if not warehouse:
            raise InputError(f"this job needs a scratch folder. Set {SCRATCH_VARIABLE} to one, such as in a volume.")
        return f"{warehouse}/_sparkcf-scratch"


def _named_pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, tuple[str, bytes] | None]]:
    for batch in batches:
        for destination, name, piece in zip(*(each.to_pylist() for each in batch.columns)):
            yield destination, (name, piece) if name else None
