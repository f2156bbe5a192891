"""The config file and `--set`."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from sparkcf.cli.flags import FLAGS
from sparkcf.errors import InputError, unknown_name
from sparkcf.io.roles import ROLES

log = logging.getLogger(__name__)

TomlValue: TypeAlias = "str | int | float | bool | list[TomlValue] | dict[str, TomlValue]"
_KINDS_IN_WORDS: dict[type, str] = {str: "text", int: "a whole number", float: "a number"}


class Config(NamedTuple):
    """A config file's top-level keys, its `[settings]`, and its `[tables]` by role."""

    flags: dict[str, TomlValue]
    settings: dict[str, TomlValue]
    tables: dict[str, Any]


def read_config(path: str | None) -> Config:
    """Returns what the file holds, with its flags checked. With no path, it is empty."""
    try:
        content = _toml(Path(path).read_text("utf-8-sig")) if path else {}
    except OSError as error:
        raise InputError(f"cannot read --config {path}: {error.strerror}. It must be a local file.") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    settings = content.pop("settings", {})
    tables = content.pop("tables", {})
    if not isinstance(settings, dict) or not isinstance(tables, dict):
        raise InputError(f"in {path}, settings and tables must be sections: [settings], [tables.ratings].")
    flags = {key.replace("-", "_"): value for key, value in content.items()}
    return Config(
        flags={name: _checked_flag(name, value, path) for name, value in flags.items()},
        settings=_plain_names(settings),
        tables={role.replace("-", "_"): options for role, options in tables.items()},
    )


def _checked_flag(name: str, value: TomlValue, path: str | None) -> TomlValue:
    """Returns the value as the command line would give it, or raises InputError if the flag cannot take it."""
    if name not in FLAGS:
        raise InputError(
            f"{unknown_name(f'key in {path},', name, [*FLAGS, 'settings'])} Model settings go under [settings]."
        )
    flag = FLAGS[name]
    if name in ("models", "only") and isinstance(value, list):
        value = ",".join(map(str, value))
    if flag.kind is list:
        value = _as_texts(value)
    if type(value) is not flag.kind or (flag.choices and value not in flag.choices):
        wanted = " or ".join(flag.choices) or _KINDS_IN_WORDS.get(flag.kind, "true or false")
        raise InputError(f'"{name}" in {path} is {value!r}, but must be {wanted}.')
    return value


def _as_texts(value: TomlValue) -> list[TomlValue]:
    """Returns a text for each time that a flag which can be repeated would be given."""
    if isinstance(value, dict):
        return [f"{key}={member}" for key, member in value.items()]
    if isinstance(value, list):
        return [str(member) for member in value]
    return [str(value)]


def apply_assignments(assignments: Sequence[str], tables: dict[str, Any]) -> dict[str, TomlValue]:
    """Returns the settings among `--set NAME=VALUE`. Those that start with a table's role go into `tables`."""
    settings: dict[str, TomlValue] = {}
    assigned: dict[str, TomlValue] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f'--set takes NAME=VALUE, not "{assignment}".')
        name = name.strip()
        value = _parsed(text)
        *sections, key = name.removeprefix("tables.").removeprefix("settings.").split(".", 2)
        if sections and sections[0].replace("-", "_") in ROLES:
            sections[0] = sections[0].replace("-", "_")
            section = _section(tables, sections, name)
        else:
            section = _section(settings, sections, name)
        section[key] = value
        plain_name = name.replace("-", "_")
        earlier = assigned.get(plain_name, value)
        if earlier != value:
            log.warning(f"--set {name} is given twice, so {text.strip()} replaces {earlier}.")
        assigned[plain_name] = value
    return _plain_names(settings)


def _parsed(text: str) -> TomlValue:
    """Returns the value that the text spells in TOML, or else the text itself."""
    try:
        return _toml(f"value = {text.strip()}")["value"]
    except ValueError:
        return text.strip() or text  # a space or a tab can be the value


def _section(root: dict[str, TomlValue], path: list[str], assigned_name: str) -> dict[str, TomlValue]:
    """Returns the section at that path, which is made if it is missing."""
    section = root
    for key in path:
        inner = section.setdefault(key, {})
        if not isinstance(inner, dict):
            raise InputError(f'--set {assigned_name}: "{key}" already has a value of its own.')
        section = inner
    return section


def merged(first: dict[str, TomlValue], second: dict[str, TomlValue]) -> dict[str, TomlValue]:
    """Returns the entries of both. The second wins, but a section that both have keeps the first's other entries."""
    result = dict(first)
    for name, value in second.items():
        earlier = first.get(name)
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = merged(earlier, value)
        result[name] = value
    return result


def _plain_names(settings: dict[str, TomlValue]) -> dict[str, TomlValue]:
    """Returns each setting in one spelling, so that a later value replaces an earlier. Sections are models' names."""
    return {
        name if isinstance(value, dict) else name.replace("-", "_").rstrip("_"): value
        for name, value in settings.items()
    }


def _toml(text: str) -> dict[str, TomlValue]:
    # Imported here, so that a Python 3.10 driver without tomli can still run on flags alone.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)
