"""The setting of the models that have compiled loops."""

from dataclasses import dataclass

from sparkcf.core.compiled import COMPILED_FROM_ROWS
from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import setting


@dataclass(frozen=True)
class CompilingSettings(ModelSettings):
    compiled: bool | None = setting(
        None,
        "Use compiled loops where the executors have numba. Auto: from 3M ratings, where they are faster.",
        bool,
        moves_weights=False,
    )

    def compiles(self, ratings: float, is_faster: bool = True) -> bool:
        return bool(is_faster and ratings >= COMPILED_FROM_ROWS) if self.compiled is None else self.compiled
