"""Models stored by earlier releases must score as they did."""

from pathlib import Path

import pandas as pd
import pytest

from sparkcf.store.version import FORMAT_VERSION
from tests.store.make_fixtures import FAMILIES, scores


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_gives_its_recorded_scores(version, family, cli, tmp_path):
    fixtures = Path(__file__).parent / f"format-{version}"
    found, expected = scores(cli, fixtures, family, tmp_path / "scores"), pd.read_csv(fixtures / f"{family}.csv")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-4)
