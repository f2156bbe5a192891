"""`pmf` and `matrix-completion`, the RBM paper's equations 4 and 6: the spectral model with Dirac kernels."""

from dataclasses import asdict, dataclass

from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import setting
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.ladders import RANKS, STRENGTHS
from sparkcf.models.predictor import Fit
from sparkcf.models.spectral.factored.solver import SpectralWarmStart
from sparkcf.models.spectral.fitting import fit_spectral
from sparkcf.models.spectral.settings import STRENGTH, SpectralSettings
from sparkcf.models.statistics.fitting import RatingStatistics, noise_singular_value


@dataclass(frozen=True)
class PmfSettings(ModelSettings):
    rank: int = setting(10, "Factors.", low=1, high=2000, search=RANKS)
    lambda_: float | None = setting(None, "The ridge, for ratings in units of their noise.", float, low=1e-9)
    strength: float = setting(0.55, STRENGTH, low=1e-6, search=STRENGTHS)


@dataclass(frozen=True)
class CompletionSettings(PmfSettings):
    rank: int = setting(
        60, "The most factors. The nuclear norm decides how many are used.", low=1, high=2000, search=RANKS
    )
    strength: float = setting(0.65, STRENGTH, low=1e-6, search=STRENGTHS)


def fit_dirac(
    dataset: Dataset, statistics: RatingStatistics, settings: PmfSettings, warm: SpectralWarmStart | None
) -> Fit[SpectralWarmStart]:
    values = asdict(settings)
    values["lambda_"] = settings.lambda_ or settings.strength * noise_singular_value(dataset)
    certificate = SpectralSettings.certificate_steps if isinstance(settings, CompletionSettings) else 0
    values |= {"penalty": "trace", "solver": "factored", "certificate_steps": certificate}
    spectral = SpectralSettings(**values, eta=0, zeta=0, history=0)
    return fit_spectral(dataset, statistics, spectral, warm)
