"""Where a Spark Connect server keeps a DataFrame's rows: in which partitions, and whether in its cache."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.backends.failures import is_outage, root_cause
from sparkcf.backends.settings import setting_for_now

log = logging.getLogger(__name__)

_SHUFFLE_CLEANUP = "spark.sql.shuffleDependency.fileCleanup.enabled"  # the name that every Spark 4 takes


class Placement:
    """The caching and partitioning of one session."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._keys = cache(self._partition_keys)

    def persisted(self, frame: DataFrame) -> DataFrame | None:
        """Returns the cached frame, or None if the platform refuses to cache."""
        if not self._may_cache:
            return None
        with self._without_cloning():
            return frame.persist()

    def spread(self, frame: DataFrame, count: int, tasks: int) -> DataFrame:
        """Returns the frame in so many partitions, each with a run of the first column's values, from 0 to `count`."""
        task = (F.col(frame.columns[0]).cast("long") * tasks / count).cast("int")
        keys = F.array(*map(F.lit, self._keys(tasks)))
        return frame.repartition(tasks, F.element_at(keys, task + 1))

    def removing_shuffles(self) -> AbstractContextManager[None]:
        """Makes a query inside delete its shuffle's files as it ends. They would wait for the garbage collector."""
        return setting_for_now(self._spark, _SHUFFLE_CLEANUP, "true")

    @contextmanager
    def _without_cloning(self) -> Iterator[None]:
        """Turns off two settings. To cache a table, Spark would clone the session and its artifacts to do so."""
        with (
            setting_for_now(self._spark, "spark.sql.sources.bucketing.autoBucketedScan.enabled", "false"),
            setting_for_now(self._spark, "spark.sql.adaptive.applyFinalStageShuffleOptimizations", "false"),
        ):
            yield

    @cached_property
    def _may_cache(self) -> bool:
        """Tries a trivial table, so that a real one's failure is never taken for a refusal."""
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

    def _partition_keys(self, tasks: int) -> list[int]:
        """Returns a number that hashes to each partition. The partitions' own numbers would collide."""
        numbers = self._spark.range(40 * tasks, numPartitions=1).select(F.col("id").cast("int").alias("key"))
        keys = {row[0]: row[1] for row in numbers.select(F.pmod(F.hash("key"), F.lit(tasks)), "key").collect()}
        return [keys.get(task, task) for task in range(tasks)]
