"""The values that `tune` tries for settings that several models have."""

from sparkcf.core.settings import Ladder

STRENGTHS = Ladder(2, (0.1, 0.15, 0.22, 0.3, 0.37, 0.45, 0.55, 0.67, 0.8, 1.0, 1.4), unless="lambda")
RANKS = Ladder(8, (5, 10, 20, 40, 80))
