"""The way into the data: `inputs` shards the tables on Spark, and `dataset` checks, encodes and indexes the shards."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sparkcf.backends.failures import step
from sparkcf.core.setting_groups import DataSettings
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.description import describe, in_brief
from sparkcf.dataset.inputs import Inputs

log = logging.getLogger(__name__)


@contextmanager
def read_dataset(inputs: Inputs, settings: DataSettings, in_full: bool = False) -> Iterator[Dataset]:
    """Yields the dataset, and logs how it was understood."""
    with step(inputs.spark, "read and check the data"), inputs.dataset(settings) as dataset:
        if in_full or log.isEnabledFor(logging.DEBUG):
            log.info(describe(inputs, dataset.summary, dataset.budgets))
        else:
            log.info(in_brief(inputs, dataset.summary))
        yield dataset
