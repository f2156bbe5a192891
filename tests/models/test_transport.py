"""Tables are rounded on their way to the shards and back, and nowhere else."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from sparkcf.backends.local import LocalBackend
from sparkcf.core.numerics.quantising import FLOAT32_BITS, Packed
from sparkcf.models.transport import Transport

TABLE = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)


class Tables(NamedTuple):
    large: np.ndarray
    other: np.ndarray


@dataclass(frozen=True)
class Message:
    tables: Tables


def one_round(spare_bits):
    """Returns what the shard received, and the sums that came back."""
    received = []

    def on_shard(_, message):
        received.append(message.tables)
        return Message(Tables(TABLE / 3, TABLE / 3))

    shards = LocalBackend().shard({"rows": pa.table({"id": ["a"]})}, 1)
    table = TABLE.copy()
    transport = Transport(8, 1 / 16, ("tables.large",), spare_bits)
    sums = transport.aggregate(shards, on_shard, Message(Tables(table, TABLE)), tables=[table])
    np.testing.assert_array_equal(table, TABLE)
    return received[0], sums.tables


@pytest.mark.parametrize("spare_bits", [0, 6])
def test_only_the_named_tables_are_rounded_and_each_spare_bit_halves_the_error(spare_bits):
    received, sums = one_round(spare_bits)
    assert Packed.of(received.large) and Packed.of(sums.large)
    assert 2**-7 < np.abs(received.large - TABLE).max() * 2**spare_bits <= 2**-5
    assert 2**-6 < np.abs(sums.large - TABLE / 3).max() * 2**spare_bits <= 2**-5
    np.testing.assert_array_equal(received.other, TABLE)
    np.testing.assert_array_equal(sums.other, TABLE / 3)


def test_the_budget_of_small_data_changes_no_number():
    received, sums = one_round(FLOAT32_BITS)
    np.testing.assert_array_equal(received.large, TABLE)
    np.testing.assert_array_equal(sums.large, TABLE / 3)
