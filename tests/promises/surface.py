"""The names that sparkcf offers today."""

import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress
from dataclasses import fields

import pandas as pd

import sparkcf
import sparkcf.ml
from sparkcf.cli import main
from sparkcf.io.roles import ROLES
from sparkcf.io.table import TableOptions
from sparkcf.scoring.rules import RULES


def help_text(*words):
    with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        main([*words, "--help"])
    return text.getvalue()


def model_names():
    listed = re.search(r"the model: (.*?)\n\n", help_text("train"), re.S)[1]
    return re.sub(r"\s", "", listed).split(",")


def declared_names():
    """Commands, flags, settings and their choices, and the Python names with their arguments."""
    names = {"commands": re.findall(r"^    (\w+)", help_text(), re.M), "models": model_names()}
    for command in names["commands"]:
        names[f"flags of {command}"] = re.findall(r"^  (--[\w-]+)", help_text(command), re.M)
    for words in [("recommend",), ("evaluate",), *(("train", model) for model in names["models"])]:
        settings = re.findall(r"^  (\w+) = \S+ \((?:one of (.*)\))?", help_text(*words), re.M)
        choices = [f"{name}={choice}" for name, listed in settings if listed for choice in listed.split(", ")]
        names[f"settings of {words[-1]}"] = [name for name, _ in settings] + choices
    shared = set.intersection(*(set(names[f"settings of {model}"]) for model in names["models"]))
    for model in names["models"]:
        names[f"settings of {model}"] = [name for name in names[f"settings of {model}"] if name not in shared]
    names |= {"settings of every model": sorted(shared), "rules": list(RULES)}
    for module in (sparkcf, sparkcf.ml, sparkcf.cli):
        names[module.__name__] = [name for each in module.__all__ for name in python_names(each, getattr(module, each))]
    return names | {"tables": list(ROLES), "table options": [each.name for each in fields(TableOptions)]}


def python_names(name, value):
    """An argument that can be given by position is named with its position."""
    yield name
    if inspect.isfunction(value):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                yield f"{name}({f'{place}: ' if each.kind == each.POSITIONAL_OR_KEYWORD else ''}{each.name})"
    elif inspect.isclass(value):
        for parent in (parent for parent in value.__mro__ if parent.__module__.startswith("sparkcf")):
            for member, inner in vars(parent).items():
                if not member.startswith("_"):
                    yield from python_names(f"{name}.{member}", inner)


def keys(value, prefix=""):
    """Of nested JSON, as dotted paths. Keys that come from the data are left out."""
    if isinstance(value, list):
        return [key for member in value for key in keys(member, prefix)]
    if not isinstance(value, dict) or prefix.endswith(("checksums.", "_attributes.", "kinds.", "gains.")):
        return []
    return [key for name, member in value.items() for key in (prefix + name, *keys(member, f"{prefix}{name}."))]


def written_names(run, served, shop, folder):
    """Output columns and the keys of the JSON files. `served(name)` is a model folder trained on the shop."""
    cases = ("spectral", "lcrbm:events")
    names = {f"manifest of {name}": keys(sparkcf.load(served(name)).manifest) for name in cases}
    model = ["--model", served("lcrbm")]
    commands = {"recommend": [], "similar": [], "predict": ["--pairs", shop / "test", "--probabilities"]}
    for command, flags in commands.items():
        run(command, *model, *flags, "--output", folder / command)
        names[f"columns of {command}"] = list(pd.read_parquet(folder / command))
        names[f"_summary.json of {command}"] = keys(json.loads((folder / command / "_summary.json").read_text()))
    run("evaluate", *model, "--test", shop / "test", "--output", folder / "evaluate")
    return names | {"metrics.json": keys(json.loads((folder / "evaluate/metrics.json").read_text()))}
