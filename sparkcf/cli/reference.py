"""The settings, from their declarations: for `--help`, and as docs/settings.md (`make docs`)."""

from dataclasses import MISSING, Field
from typing import Any

from sparkcf.core.setting_groups import ListSettings, ModelSettings, all_declared
from sparkcf.core.settings import declaration, declared
from sparkcf.models.registry import MODELS


def help_text(command: str, model: str | None) -> str | None:
    if command in ("recommend", "score", "similar", "audience", "export", "bundle", "evaluate"):
        rows = _rows(declared(ListSettings))
    elif command in ("train", "tune"):
        if not model:
            return f"`sparkcf {command} NAME --help` lists that model's settings."
        rows = _rows(all_declared(MODELS[model].settings))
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
    tables = {"Every model": _rows(all_declared())}
    for kind, names in groups.items():
        parents = [parent for parent in kind.__bases__ if len(kind.__bases__) > 1 and parent in groups]
        inherited = [row for parent in parents or [ModelSettings] for row in _rows(declared(parent))]
        also = f" (with those of {' and '.join(groups[parent][0] for parent in parents)})" if parents else ""
        tables[", ".join(names) + also] = [row for row in _rows(declared(kind)) if row not in inherited]
    for title, rows in tables.items():
        if rows:
            lines += [f"\n## {title}\n", "| setting | default | values | meaning |", "|---|---|---|---|"]
            lines += [f"| `{name}` | {' | '.join(rest)} |" for name, *rest in rows]
    return "\n".join(lines) + "\n"


def _rows(settings: dict[str, Field[Any]]) -> list[tuple[str, str, str, str]]:
    return [
        (
            name,
            "auto" if each.default in (None, MISSING) else str(each.default).lower(),
            declaration(each).describe(),
            declaration(each).meaning,
        )
        for name, each in settings.items()
    ]
