"""The settings, from their declarations: for `--help`, and as docs/settings.md (`make docs`)."""

from typing import Any

from sparkcf.models.registry import MODELS
from sparkcf.settings import RankingSettings, Settings, declared


def help_text(command: str, model: str | None) -> str | None:
    if command in ("recommend", "score", "evaluate"):
        rows = _rows(RankingSettings)
    elif command in ("train", "tune"):
        if not model:
            return f"`sparkcf {command} NAME --help` lists that model's settings."
        rows = _rows(MODELS[model].settings)
    else:
        return None
    return "settings, for --set:\n" + "\n".join(
        f"  {name} = {default} ({values})\n      {meaning}" for name, default, values, meaning in rows
    )


def markdown() -> str:
    groups: dict[type, list[str]] = {}
    for name, each in MODELS.items():
        groups.setdefault(each.settings, []).append(f"`{name}`")
    lines = [
        "# Settings\n",
        "Give a setting as `--set NAME=VALUE`, under `[settings]` in a config file, or as a keyword of `sparkcf.train`",
        "(`lambda` is `lambda_` there). `make docs` writes this page from the declarations in the code.",
    ]
    tables = {"Every model": _rows(Settings)}
    for kind, names in groups.items():
        inherited = [
            row for parent in (kind.__bases__ if len(kind.__bases__) > 1 else [Settings]) for row in _rows(parent)
        ]
        also = " (with those of `spectral` and `lcrbm`)" if len(kind.__bases__) > 1 else ""
        tables[", ".join(names) + also] = [row for row in _rows(kind) if row not in inherited]
    for title, rows in tables.items():
        if rows:
            lines += [f"\n## {title}\n", "| setting | default | values | meaning |", "|---|---|---|---|"]
            lines += [f"| `{name}` | {' | '.join(rest)} |" for name, *rest in rows]
    return "\n".join(lines) + "\n"


def _rows(kind: Any) -> list[tuple[str, str, str, str]]:
    return [
        (
            name,
            "auto" if each.default is None else str(each.default).lower(),
            each.metadata["rule"].describe(),
            each.metadata["rule"].meaning,
        )
        for name, each in declared(kind).items()
    ]
