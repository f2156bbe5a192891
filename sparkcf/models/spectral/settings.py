"""The spectral model's settings."""

from dataclasses import dataclass, replace
from typing import Any

from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import Ladder, setting
from sparkcf.models.ladders import RANKS, STRENGTHS
from sparkcf.models.spectral.losses import LOSSES, Loss
from sparkcf.models.spectral.penalties import Penalty, named_penalty

STRENGTH = "Auto lambda, as a share of the largest singular value of pure noise."
USUAL_STRENGTH = 0.55
_PENALTIES = ("auto", "trace", "rank", "hilbert-schmidt", "elastic")
_WEIGHTS = Ladder(1, (0.0, 0.05, 0.15, 0.4, 0.7, 0.9), may_drop=True)
_HISTORIES = Ladder(3, (0.0, 0.15, 0.3, 0.45, 0.6, 0.8))


@dataclass(frozen=True)
class SpectralSettings(ModelSettings):
    epochs: Any = setting(
        None,
        "The most iterations. Auto: 30, and more while the penalty or lambda is searched.",
        int,
        low=1,
        high=100_000,
    )
    penalty: Any = setting(
        "auto",
        "The function of alpha's singular values. Auto: trace, made concave while validation improves, unless lambda "
        "or strength is given.",
        choices=_PENALTIES,
        custom=Penalty,
    )
    loss: Any = setting("squared", "Logistic and hinge need two-valued ratings.", choices=tuple(LOSSES), custom=Loss)
    lambda_: float | None = setting(None, "The penalty's weight. Auto: from the data and validation.", float, low=1e-9)
    strength: float | None = setting(
        None,
        f"{STRENGTH} Auto: {USUAL_STRENGTH}, and then following the validation error.",
        float,
        low=1e-6,
        search=replace(STRENGTHS, auto_near=USUAL_STRENGTH),
    )
    rank: int = setting(
        40, "The most factors in the factored solver, and the `rank` penalty's limit.", low=1, high=2000, search=RANKS
    )
    eta: float | None = setting(
        None, "Weight of the items' attribute or supplied kernel.", float, low=0, high=1, search=_WEIGHTS
    )
    zeta: float | None = setting(
        None, "Weight of the users' attribute or supplied kernel.", float, low=0, high=1, search=_WEIGHTS
    )
    history: float | None = setting(
        None, "Weight of the history kernel against the Dirac.", float, low=0, high=1, search=_HISTORIES
    )
    attribute_kernel: str = setting("linear", "The kernel on attributes.", choices=("linear", "gaussian"))
    bandwidth: float = setting(1.0, "The Gaussian kernel's width, relative to the typical distance.", low=1e-3)
    landmarks: int = setting(256, "The Gaussian kernel is exact up to this many distinct rows.", low=1, high=4000)
    elastic_ratio: float = setting(0.01, "`elastic`: the Hilbert-Schmidt term's weight, over lambda.", low=0)
    biases: bool = setting(True, "Fit a mean and user and item biases beside alpha.")
    bias_penalty: float = setting(
        6.0, "The ridge on the biases.", low=1e-6, search=Ladder(10, (1.5, 3.0, 6.0, 12.0, 25.0))
    )
    standardize: bool = setting(True, "Measure ratings, and so lambda, in units of their noise.")
    solver: str | None = setting(None, "Auto: exact for small problems.", str, choices=("factored", "exact"))
    tolerance: float = setting(1e-5, "Stop when an iteration lowers the objective by less than this share.", low=0)
    certificate_steps: int = setting(
        3, "Lanczos steps for the factored solver's certificate. 0: none.", low=0, high=100, moves_weights=False
    )

    def cheaper(self) -> "SpectralSettings":
        quick = self.has_formula and type(self) is SpectralSettings
        return replace(self, certificate_steps=0, epochs=min(self.epochs or 10, 10) if quick else self.epochs)

    @property
    def has_formula(self) -> bool:
        """Returns whether lambda follows from the data, with no search."""
        return self.loss == "squared" and self.penalty in ("auto", "trace", "elastic")

    @property
    def tunes_itself(self) -> bool:
        return self.loss == "squared" and self.penalty == "auto" and self.lambda_ is None and self.strength is None

    @property
    def loss_function(self) -> Loss:
        return LOSSES[self.loss] if isinstance(self.loss, str) else self.loss

    @property
    def penalty_function(self) -> Penalty:
        named = isinstance(self.penalty, str)
        return named_penalty(self.penalty, self.rank, self.elastic_ratio) if named else self.penalty
