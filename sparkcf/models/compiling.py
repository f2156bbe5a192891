"""The setting of the models that have compiled loops."""

from dataclasses import dataclass

from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import setting

_COMPILED_FROM_RATINGS = 3_000_000


@dataclass(frozen=True)
class CompilingSettings(ModelSettings):
    compiled: bool | None = setting(
        None,
        "Use compiled loops where the executors have numba. Auto: from 3M ratings, where they are faster.",
        bool,
        moves_weights=False,
    )

    def compiles(self, ratings: float, is_faster: bool = True) -> bool:
        return bool(is_faster and ratings >= _COMPILED_FROM_RATINGS) if self.compiled is None else self.compiled
