"""From the command line and the config file to a command and its call."""

import argparse
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparkcf import __version__
from sparkcf.cli import compare, demo, evaluate, movielens, reference, reproduce, score, serve, train, tune, versions
from sparkcf.cli.call import Call
from sparkcf.cli.config import apply_assignments, read_config
from sparkcf.cli.flags import COMMON, DELIVERY, FLAGS, LISTS, SCORING, TRAINING, spelt
from sparkcf.errors import InputError, unknown_name
from sparkcf.io.table import table_options
from sparkcf.models.registry import MODELS

log = logging.getLogger(__name__)

Run = Callable[[Call], int | None]


@dataclass(frozen=True)
class Command:
    run: Run
    flags: tuple[str, ...]
    argument: str | None = None


COMMANDS = {
    "train": Command(train.train, (*TRAINING, "warm_start"), "name"),
    "recommend": Command(score.recommend, (*SCORING, *LISTS, *DELIVERY, "nested")),
    "predict": Command(score.predict, (*SCORING, "pairs", "probabilities", *DELIVERY)),
    "score": Command(score.score, (*SCORING, *LISTS, "pairs", "probabilities", *DELIVERY, "nested")),
    "similar": Command(score.similar, ("model", "version", "output", "overwrite", *score.SIMILAR, *DELIVERY, "nested")),
    "audience": Command(score.audience, (*SCORING, *score.AUDIENCE, *DELIVERY, "nested")),
    "export": Command(score.export, (*SCORING, "format")),
    "bundle": Command(score.bundle, (*SCORING, *score.BUNDLE)),
    "evaluate": Command(evaluate.evaluate, (*SCORING, "test", "top_k", "rank_by", "features", "lists")),
    "compare": Command(
        compare.compare, (*TRAINING, "overwrite", "models", "no_baselines", "split", "test_share", "folds")
    ),
    "tune": Command(tune.tune, (*TRAINING, "overwrite", "trials"), "name"),
    "reproduce": Command(reproduce.reproduce, ("data", "only", "output", "overwrite")),
    "inspect": Command(versions.inspect, ("model", "output", "overwrite")),
    "rollback": Command(versions.rollback, ("model", "version")),
    "forget": Command(versions.forget, ("model", "users")),
    "movielens": Command(movielens.movielens, ("output", "overwrite"), "folder"),
    "demo": Command(demo.demo, ("output",)),
}
_ARGUMENTS = {"name": f"the model: {', '.join(MODELS)}", "folder": "an unpacked MovieLens download"}


class _Once(argparse.Action):
    """The action of a flag that takes one value. A second table is refused, and any other value wins."""

    def __call__(self, parser: argparse.ArgumentParser, given: Any, value: Any, flag: str | None = None) -> None:
        earlier = getattr(given, self.dest, value)
        if earlier != value:
            twice = f"{flag} is given twice, as {earlier} and as {value}"
            if self.metavar == "TABLE":
                raise InputError(f"{twice}, but it takes one. Give their folder, or a pattern.")
            if self.metavar == "FILE.toml":
                raise InputError(f"{twice}, but it takes one.")
            log.warning(f"{twice}. The later counts.")
        setattr(given, self.dest, value)


def parse(argv: list[str]) -> tuple[Run, Call]:
    """Returns the command's function, and the call to give it."""
    namespace, unknown = _parser(argv).parse_known_args(argv or ["--help"])
    given = vars(namespace)
    name = given.pop("command")
    if name == "serve":  # `main` takes it when it is the first word
        raise InputError("the flags of serve go after it. See `sparkcf serve --help`.")
    command = COMMANDS[name]
    if unknown:
        known = [*map(spelt, (*command.flags, *COMMON)), "--config", "--set"]
        raise unknown_name(f"option of {name},", unknown[0].split("=")[0], known)
    config = read_config(given.pop("config", None))
    assigned = apply_assignments(given.pop("set", []), config.tables)
    # One file may serve several commands, each of which reads its own flags.
    configured = {flag: value for flag, value in config.flags.items() if flag in (*command.flags, *COMMON)}
    if name == "forget":  # a training's file names everyone
        configured.pop("users", None)
    if name == "inspect":  # a job's file names its model or its scores, which a page must not replace
        configured.pop("output", None)
    return command.run, Call(name, given, configured, assigned, config.settings, table_options(config.tables))


def _parser(argv: list[str]) -> argparse.ArgumentParser:
    parser = serve.Parser(
        prog="sparkcf", description="Collaborative filtering on Spark, with user and item attributes."
    )
    parser.add_argument("--version", action="version", version=f"sparkcf {__version__}")
    model = next((word for word in argv if word in MODELS), None)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        sub = commands.add_parser(
            name,
            help=command.run.__doc__,
            description=command.run.__doc__,
            epilog=reference.help_text(name, model),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        if command.argument:
            sub.add_argument(command.argument, metavar=command.argument.upper(), help=_ARGUMENTS[command.argument])
        for flag_name in (*command.flags, *COMMON):
            _add_flag(sub, flag_name)
        sub.add_argument(
            "--config", metavar="FILE.toml", action=_Once, help="flags by name, [settings] and [tables.ROLE]"
        )
        sub.add_argument("--set", action="append", metavar="NAME=VALUE", help="one setting, or ROLE.OPTION for a table")
    commands.add_parser("serve", help=serve.SUMMARY)
    return parser


def _add_flag(parser: argparse.ArgumentParser, name: str) -> None:
    flag = FLAGS[name]
    meaning = flag.meaning.replace("%", "%%")  # argparse formats it
    choices = flag.choices or None
    if not flag.shape:
        parser.add_argument(spelt(name), help=meaning, action="store_true")
    elif flag.kind is list:
        parser.add_argument(spelt(name), help=meaning, metavar=flag.shape, choices=choices, action="append")
    else:
        parser.add_argument(
            spelt(name), help=meaning, metavar=flag.shape, choices=choices, action=_Once, type=flag.kind
        )
