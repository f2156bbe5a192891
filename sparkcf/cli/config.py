"""The config file and `--set`, as one nested dictionary."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparkcf.cli.flags import FLAGS
from sparkcf.errors import InputError, unknown_name
from sparkcf.io.roles import ROLES

log = logging.getLogger(__name__)


def read_config(path: str | None) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Its flags, `[settings]` and `[tables]`."""
    try:
        content = _toml(Path(path).read_text("utf-8-sig")) if path else {}
    except OSError as error:
        raise InputError(f"cannot read --config {path}: {error.strerror}. It must be a local file.") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    settings, tables = (content.pop(name, {}) for name in ("settings", "tables"))
    if not isinstance(settings, dict) or not isinstance(tables, dict):
        raise InputError(f"in {path}, settings and tables must be sections: [settings], [tables.ratings].")
    flags = {key.replace("-", "_"): value for key, value in content.items()}
    for name, value in flags.items():
        if name not in FLAGS:
            raise InputError(
                f"{unknown_name(f'key in {path},', name, [*FLAGS, 'settings'])} Model settings go under [settings]."
            )
        flag = FLAGS[name]
        if name in ("models", "only") and isinstance(value, list):
            flags[name] = value = ",".join(map(str, value))
        if flag.kind is list:
            pairs = map("{0[0]}={0[1]}".format, value.items()) if isinstance(value, dict) else value
            flags[name] = value = list(map(str, pairs if isinstance(value, dict | list) else [value]))
        if type(value) is not flag.kind or (flag.choices and value not in flag.choices):
            wanted = " or ".join(flag.choices) or {str: "text", int: "a whole number", float: "a number"}.get(flag.kind)
            raise InputError(f'"{name}" in {path} is {value!r}, but must be {wanted or "true or false"}.')
    return flags, _plain_names(settings), {role.replace("-", "_"): options for role, options in tables.items()}


def apply_assignments(assignments: Sequence[str], tables: dict[str, Any]) -> dict[str, Any]:
    """The settings among `--set NAME=VALUE`. Those that start with a table's role go into `tables`."""
    settings: dict[str, Any] = {}
    assigned: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f'--set takes NAME=VALUE, not "{assignment}".')
        try:
            value = _toml(f"value = {text}")["value"]
        except ValueError:
            value = text or assignment.partition("=")[2]  # a space or a tab can be the value
        path = name.removeprefix("tables.").removeprefix("settings.").split(".", 2)
        is_table = len(path) > 1 and path[0].replace("-", "_") in ROLES
        node = tables if is_table else settings
        for key in [path[0].replace("-", "_") if is_table else path[0], *path[1:]][:-1]:
            if not isinstance(node := node.setdefault(key, {}), dict):
                raise InputError(f'--set {name}: "{key}" already has a value of its own.')
        if (earlier := assigned.setdefault(key := name.replace("-", "_"), value)) != value:
            log.warning(f"--set {name} is given twice, so {text} replaces {earlier}.")
        node[path[-1]] = assigned[key] = value
    return _plain_names(settings)


def merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """The second wins, but a section that both have keeps the first's other entries."""
    sections = [name for name in first if isinstance(first[name], dict) and isinstance(second.get(name), dict)]
    return first | second | {name: merged(first[name], second[name]) for name in sections}


def _plain_names(settings: dict[str, Any]) -> dict[str, Any]:
    """One spelling per setting, so that a later value replaces an earlier one. Nested keys are models' names."""
    return {
        name if isinstance(value, dict) else name.replace("-", "_").rstrip("_"): value
        for name, value in settings.items()
    }


def _toml(text: str) -> dict[str, Any]:
    # Imported here, so that a Python 3.10 driver without tomli can still run on flags alone.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)
