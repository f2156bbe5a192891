"""A shop's first months, in any order. A new feature joins with a `rule` among the steps, or an `invariant`.

A failure prints its steps as Python. To repeat one quickly, call them as the tour below does.
"""

from functools import partial

import pytest
from hypothesis import Phase, assume, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, run_state_machine_as_test

from tests.state_machine.basket_steps import BasketSteps
from tests.state_machine.data_steps import DataSteps
from tests.state_machine.feature_steps import FeatureSteps
from tests.state_machine.folder_steps import FolderSteps
from tests.state_machine.invariants import Invariants
from tests.state_machine.live_steps import LiveSteps
from tests.state_machine.mornings import Mornings
from tests.state_machine.reserve_steps import ReserveSteps
from tests.state_machine.value_steps import ValueSteps


class Machine(DataSteps, FolderSteps, ReserveSteps, Mornings, ValueSteps, FeatureSteps, BasketSteps, LiveSteps):
    @initialize(number=st.integers())
    def begin_a_random_run(self, number):
        """Hypothesis first tries the run in which every draw is 0, which only repeats one step."""
        assume(number != 0)


def run(cli, folder, number, steps):
    # Shrinking would train hundreds of models.
    once = settings(max_examples=1, stateful_step_count=2 + steps, phases=[Phase.generate])
    run_state_machine_as_test(seed(number)(lambda: Machine(cli, folder)), settings=once)


def test_a_few_random_steps(cli, tmp_path):
    run(cli, tmp_path, 19, steps=4)


@pytest.mark.cluster
@pytest.mark.parametrize("number", [0, 3, 12])
def test_many_random_steps(cli, tmp_path, number):
    run(cli, tmp_path, number, steps=12)


@pytest.mark.cluster
def test_a_tour_of_every_step(cli, tmp_path):
    """A random run of a few minutes leaves some steps out."""
    state = Machine(cli, tmp_path)
    steps = [
        partial(state.upgrade_or_start, "format-2"),
        state.launch,
        partial(state.night, "lcrbm", warm=True),
        state.rollback,
        partial(state.stale_night_that_ends_last, "manifest.json"),
        state.rollback,
        partial(state.keep_a_version_by_name, and_serve=True),
        partial(state.erase, "a spreadsheet"),
        partial(state.killed_night, writes=5),
        partial(state.killed_erasure, writes=7),
        state.change_of_season,
        partial(state.erasure_during_a_night, "2*"),
        partial(state.training_table_through_a_spreadsheet, "events"),
        partial(state.change_that_says_nothing, "spectral", "shuffled rows"),
        state.late_rows_arrive,
        partial(state.stock_file, count=4),
        partial(state.room_for_launches, places=2),
        state.live_lists,
        state.lists_by_value,
        state.stock_file_of_catalogue_rows,
        partial(state.scoring_table_through_a_spreadsheet, "deny"),
        state.night_with_features,
        state.product_pages,
        state.carts_and_their_items_pages,
    ]
    invariants = [each for name, each in vars(Invariants).items() if callable(each) and not name.startswith("_")]
    for step in steps:
        step()
        for invariant in invariants:
            invariant(state)
        state.each_morning_report_is_about_the_version_that_was_replaced()
