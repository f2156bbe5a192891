"""One self-contained HTML page: a verdict, tables and plots. The same tables print at the terminal."""

from dataclasses import dataclass, field
from html import escape
from typing import Any

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1c2330 }
.verdict { font-size: 1.2rem; background: #eef4fb; border-left: 4px solid #2a6fb0; padding: .8rem 1rem }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #d5dae2; text-align: right }
th:first-child, td:first-child { text-align: left } img { width: 30rem; max-width: 100%; margin-top: 1rem }
.note { color: #566072 }
td { white-space: nowrap } .prose table { width: 100% } .prose td:first-child { min-width: 4rem }
.prose th, .prose td { text-align: left; vertical-align: top; white-space: pre-line; overflow-wrap: anywhere }
"""


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    header: list[str] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    plots: list[tuple[str, str] | None] = field(
        default_factory=list
    )  # (description, data URI); None without matplotlib

    is_prose: bool = False  # its cells hold lines of text, and are for the page alone

    def cells(self) -> list[list[str]]:
        return [self.header, *([_shown(value) for value in row] for row in self.rows)] if self.header else []

    def as_text(self) -> str:
        cells = self.cells()
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
        return "\n".join(filter(None, [self.title, self.note, *lines]))

    def as_html(self) -> str:
        rows = [
            "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for row, tag in zip(self.cells(), ["th"] + ["td"] * len(self.rows))
        ]
        parts = [f"<h2>{escape(self.title)}</h2>", f'<p class="note">{escape(self.note)}</p>']
        parts += (
            [f'<div class="{"prose" if self.is_prose else "wide"}"><table>{"".join(rows)}</table></div>']
            if rows
            else []
        )
        parts += [f'<img alt="{escape(plot[0])}" src="{plot[1]}">' for plot in self.plots if plot]
        if None in self.plots:
            parts.append('<p class="note">Install matplotlib to see the plots.</p>')
        return "\n".join(parts)


def page(title: str, verdict: str, sections: list[Section]) -> bytes:
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
            f'<p class="verdict">{escape(verdict)}</p>',
            *(section.as_html() for section in sections),
            "</html>",
        ]
    ).encode()


def _shown(value: Any) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
