"""`pmf` and `matrix-completion`: the spectral model with Dirac kernels."""

from dataclasses import asdict, dataclass
from typing import Any

from sparkcf.data.dataset import Dataset
from sparkcf.models.groundwork import Groundwork, noise_singular_value
from sparkcf.models.predictor import Fit
from sparkcf.models.spectral.fitting import fit_spectral
from sparkcf.models.spectral.settings import STRENGTH, SpectralSettings
from sparkcf.settings import Settings, setting


@dataclass(frozen=True)
class PmfSettings(Settings):
    rank: int = setting(10, "Factors.", low=1, high=2000)
    lambda_: float | None = setting(None, "The ridge, for ratings in units of their noise.", float, low=1e-9)
    strength: float = setting(0.55, STRENGTH, low=1e-6)


@dataclass(frozen=True)
class CompletionSettings(PmfSettings):
    rank: int = setting(60, "The most factors. The nuclear norm decides how many are used.", low=1, high=2000)
    strength: float = setting(0.65, STRENGTH, low=1e-6)


def fit_dirac(dataset: Dataset, ground: Groundwork, settings: PmfSettings, warm: dict[str, Any] | None) -> Fit:
    values = asdict(settings)
    values["lambda_"] = settings.lambda_ or settings.strength * noise_singular_value(dataset)
    certificate = SpectralSettings.certificate_steps if isinstance(settings, CompletionSettings) else 0
    spectral = SpectralSettings(**values, eta=0, zeta=0, history=0, solver="factored", certificate_steps=certificate)
    return fit_spectral(dataset, ground, spectral, warm)
