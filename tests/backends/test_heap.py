"""A job that cannot fit says so before it starts."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.backends.heap import Capacity, Load, require_room
from sparkcf.errors import InputError
from tests.support import table_flags

GB = 2**30
SIZES = st.floats(0, 20 * GB)


@given(st.builds(Load, st.floats(2 * GB, 20 * GB), SIZES, SIZES, SIZES), st.sampled_from([None, GB]), st.integers(1, 8))
def test_the_values_that_the_message_offers_are_accepted(load, executor_heap, cores):
    with pytest.raises(InputError) as refusal:
        require_room("this", load, Capacity(GB, executor_heap, cores, GB))

    def offered(flag, otherwise):
        return int(match[1]) * GB if (match := re.search(rf"{flag}(\d+)g", str(refusal.value))) else otherwise

    heaps = offered("--driver-memory ", GB), offered("--executor-memory ", executor_heap)
    require_room("this", load, Capacity(*heaps, cores, offered("maxResultSize=", GB)))


def test_a_training_is_refused_before_its_first_round(cli, shop, tmp_path):
    wide = [part for each in ("hidden=10000", "ordinal=false", "max_driver_gb=99") for part in ("--set", each)]
    flags = ["lcrbm", "--side", "item", *table_flags(shop), *wide, "--set", "user_weights=shards", "--shards", 1]
    message = cli.refused("train", *flags, "--output", tmp_path / "model")
    assert re.search(r"for the driver's heap.*--driver-memory \d+g", message) and not (tmp_path / "model").exists()
