"""The refusal of a rule's table whose columns may say which rows hold, with the options that settle it."""

import re
import shlex
from collections.abc import Collection

from sparkcf.errors import InputError
from sparkcf.io.cell_readings import FLAGS, NEGATIVE, NUMBERS, POSITIVE, Profile, Reading
from sparkcf.io.expressions import quoted_name
from sparkcf.io.names import squeeze
from sparkcf.io.table import Table
from sparkcf.scoring.rules.active_rows.verdicts import is_reversed, may_mark_by_minus


def question(table: Table, doubtful: list[Profile], keys: Collection[str]) -> InputError:
    first = doubtful[0]
    role = table.role
    examples = ["a blank" if each is Reading.BLANK else f'"{text[:40]}"' for each, text in first.examples.items()]
    condition = likeliest_condition(first, is_reversed(first, role))
    if table.options.where:
        condition = f"{table.options.where}; {condition}"
    ignoring = table.options.ignoring(role, [each.name for each in doubtful])
    sentences = [
        f'column "{first.name}" of {table.name} ({role.flag}) may say which rows hold, with values such as '
        f"{' and '.join(examples[:3])}.",
        f"Say which do, as in --set {shlex.quote(f'{role}.where={condition}')}",
        f"(or, if every row holds: {ignoring}).",
    ]
    if squeeze(first.name) in keys:
        declared = ",".join([*(table.options.keys or ()), first.name])
        sentences.append(f"If it says which users a row is for: --set {shlex.quote(f'{role}.keys={declared}')}")
    elif first.has(NUMBERS):
        sentences.append("If it holds the users, name it with --user-col.")
    return InputError(" ".join(sentences))


def likeliest_condition(profile: Profile, is_reversed: bool) -> str:
    """Returns the likeliest condition, for the type that the option `where` gives the column."""
    name = quoted_name(profile.name)
    if re.fullmatch(r"[A-Za-z_]\w+", profile.name, re.ASCII):
        name = profile.name
    has_blanks = profile.has({Reading.BLANK})
    if profile.has_only(FLAGS | {Reading.BLANK}):
        return f"{name} IS NOT TRUE" if is_reversed else f"{name} IS TRUE"
    if profile.has_only(NUMBERS | {Reading.BLANK}):
        if may_mark_by_minus(profile):
            return f"coalesce({name}, 0) = 0" if is_reversed else f"{name} <> 0"
        if is_reversed:
            return f"coalesce({name}, 0) <= 0"
        return f"{name} > 0" if has_blanks or profile.has(NEGATIVE) else f"{name} = {profile.examples[Reading.SOME]}"
    if profile.has(NUMBERS) and not is_reversed:
        return f"try_cast({name} AS double) > 0"
    wanted = NEGATIVE if is_reversed else POSITIVE
    filled = {each: text for each, text in profile.examples.items() if each is not Reading.BLANK}
    example = next((text for each, text in filled.items() if each in wanted), None)
    if example is None:  # nothing shows which of its words is the good one
        return f"{name} IS NULL" if is_reversed and has_blanks else f'{name} = "THE VALUE OF THOSE ROWS"'
    escaped = example.replace("\\", "\\\\").replace('"', '\\"')
    return f'{name} = "{escaped}"'
