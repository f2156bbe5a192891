"""Plots for the report, as data URIs. Each is None when matplotlib is not installed."""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from sparkcf.core.metrics import RMSE, Metric
from sparkcf.core.progress import History

Plot = tuple[str, str] | None
_MOST_DATES = 5  # that fit along an axis


def lines(
    title: str,
    x_label: str,
    y_label: str,
    series: Mapping[str, tuple[Sequence[Any], Sequence[float]]],
    log_x: bool = False,
) -> Plot:
    def draw(axes: Any) -> None:
        for label, (xs, ys) in series.items():
            axes.plot(
                xs, ys, **({"color": "grey", "linestyle": ":"} if label == "ideal" else {"marker": "."}), label=label
            )
        if log_x:
            axes.set_xscale("log")
        axes.grid(alpha=0.3)
        if series:
            axes.legend()

    return _plot(title, x_label, y_label, draw)


def by_night(title: str, y_label: str, days: list[str], series: Mapping[str, Sequence[float | None]]) -> Plot:
    """Each series has a value or None for each training. They are evenly spaced, since a day may have several."""

    def draw(axes: Any) -> None:
        for label, values in series.items():
            if any(value is not None for value in values):
                axes.plot([math.nan if value is None else value for value in values], marker=".", label=label)
        ticks = range(len(days) - 1, -1, -math.ceil(len(days) / _MOST_DATES))
        axes.set_xticks(ticks, [days[tick] for tick in ticks], size=8, parse_math=False)
        axes.set_xlim(-0.5, len(days) - 0.5)
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])  # with room for the legend
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(loc="upper center", ncols=len(axes.lines))

    return _plot(title, "day of the training", y_label, draw)


def weight_map(title: str, errors: Mapping[tuple[float, float], float], metric: Metric = RMSE) -> Plot:
    """`errors` is by (eta, zeta). Cells that were not tried stay blank."""
    etas, zetas = (sorted({key[axis] for key in errors}) for axis in (0, 1))

    def draw(axes: Any) -> None:
        axes.imshow(
            [[errors.get((eta, zeta), float("nan")) for eta in etas] for zeta in zetas],
            origin="lower",
            cmap="Blues",
            alpha=0.6,
            aspect="auto",
        )
        axes.set_xticks(range(len(etas)), [f"{eta:g}" for eta in etas])
        axes.set_yticks(range(len(zetas)), [f"{zeta:g}" for zeta in zetas])
        for (eta, zeta), error in errors.items():
            weight = "bold" if error == min(errors.values(), key=metric.cost) else "normal"
            axes.text(
                etas.index(eta), zetas.index(zeta), f"{error:.4f}", ha="center", va="center", size=8, weight=weight
            )

    return _plot(title, "eta (items)", "zeta (users)", draw)


def learning_curves(metric: Metric, histories: Mapping[str, History]) -> Plot:
    key = metric.validation_key
    series = {}
    for label, history in histories.items():
        if points := [(record["epoch"], record[key]) for record in history if key in record]:
            series[label] = ([epoch for epoch, _ in points], [error for _, error in points])
    return lines("Learning curves", "epoch", f"validation {metric.label}", series)


def _plot(title: str, x_label: str, y_label: str, draw: Callable[[Any], None]) -> Plot:
    if not find_spec("matplotlib"):
        return None
    from matplotlib.figure import Figure

    figure, picture = Figure(figsize=(5.6, 3.9), layout="constrained"), io.BytesIO()
    draw(figure.subplots(subplot_kw={"title": title, "xlabel": x_label, "ylabel": y_label}))
    figure.savefig(picture, format="png", dpi=150)
    return title, "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
