import pytest

# Most of the assertions are in the steps and the invariants, and should show their values too.
pytest.register_assert_rewrite("tests.state_machine")
