"""Draw docs/images/results.png from the first table of docs/results.md."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
SERIES = {"best simple list": "#9aa5b1", "`lcrbm`": "#2a6fb0", "`spectral`": "#7fb2e0"}


def rows() -> list[dict[str, str]]:
    """Those that have a figure in every series."""
    table = next(part for part in (DOCS / "results.md").read_text().split("\n\n") if part.startswith("|"))
    header, _, *lines = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return [row for row in (dict(zip(header, line)) for line in lines) if all(row[name] for name in SERIES)]


if __name__ == "__main__":
    figure, shown = Figure(figsize=(7.5, 3.4), layout="constrained"), rows()
    axes = figure.subplots()
    for number, (name, colour) in enumerate(SERIES.items()):
        values = [float(row[name].split()[-1]) for row in shown]
        bars = axes.bar(np.arange(len(shown)) + 0.27 * (number - 1), values, 0.26, color=colour, label=name.strip("`"))
        axes.bar_label(bars, fmt="%.3f", size=9)
    axes.set_xticks(range(len(shown)), [row["data"].replace("`", "").replace(", ", ",\n") for row in shown])
    axes.set(ylabel="nDCG@10", title="Quality of the lists, with no tuning")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(DOCS / "images" / "results.png", dpi=110)
