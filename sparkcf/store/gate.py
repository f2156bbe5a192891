"""The quality gate: whether a new version may be served."""

import math
from typing import Any

from sparkcf.settings import Settings


def trails_baseline(manifest: dict[str, Any], settings: Settings) -> str | None:
    error, baseline = manifest["validation_rmse"], manifest["baseline_rmse"]
    if error is None or baseline is None:
        return None
    if not math.isfinite(error):
        return "its validation error is not finite"
    if error > baseline * (1 + settings.gate_error):
        return (
            f"its validation RMSE, {error:.4f}, is worse than the bias baseline's, {baseline:.4f}, "
            f"by more than gate_error ({settings.gate_error:g})"
        )
    return None


def objection(manifest: dict[str, Any], served: dict[str, Any] | None, settings: Settings) -> str | None:
    """Why a version may not replace the served one, if there is a reason."""
    now, before = manifest["data"]["ratings"], served["data"]["ratings"] if served else 0
    if now < before * (1 - settings.gate_shrink):
        return (
            f"its data shrank from {before:,} ratings to {now:,}, by more than gate_shrink ({settings.gate_shrink:g})"
        )
    return trails_baseline(manifest, settings)
