"""Whether a column of a rule's table is obeyed, asked about, or passed over."""

from dataclasses import dataclass
from enum import Enum, auto

from sparkcf.io.cell_readings import FLAGS, NEGATIVE, NUMBERS, POSITIVE, STATUSES, Profile, Reading
from sparkcf.io.names import squeeze
from sparkcf.io.roles import TableRole
from sparkcf.scoring.rules.active_rows.names import Meaning, meaning_of
from sparkcf.scoring.rules.columns import names_whom

# A status has few values, and with fewer rows than this, so has any column.
_MOST_STATUSES = 4
_ROWS_TO_SHOW_A_STATUS = 8
# A deny table with rows for this share of the catalogue is more likely a table of flags than a list.
_WHOLE_CATALOGUE = 0.5


class Verdict(Enum):
    PASS = auto()
    WARN = auto()
    ASK = auto()
    OBEY = auto()


@dataclass(frozen=True)
class Context:
    role: TableRole
    item_count: int
    item_columns: set[str]  # squeezed, as are the keys
    keys: set[str]
    is_alone: bool  # whether the table has just one column that the rule does not read


def verdict(profile: Profile, context: Context) -> Verdict:
    meaning = meaning_of(profile.name)
    if profile.has_only({Reading.BLANK}):
        return Verdict.PASS
    if meaning is Meaning.PERIOD:
        return Verdict.WARN
    if squeeze(profile.name) in context.keys:
        return Verdict.ASK if profile.has(NEGATIVE) or is_reversed(profile, context.role) else Verdict.PASS
    if meaning is Meaning.UNKNOWN and names_whom(profile.name) and not profile.has(STATUSES):
        return Verdict.PASS  # it is left to the check for keys
    if context.role is TableRole.DENY:
        return _of_deny(profile, meaning, context)
    # A boost may be meant to lower what is sold out, so only a column such as `active` plainly turns it off.
    if context.role is TableRole.BOOST and meaning is not Meaning.ACTIVE:
        return Verdict.ASK if _may_part_rows(profile, meaning, context) else Verdict.PASS
    if meaning.is_plain:
        return _of_plain_name(profile, meaning, context.role)
    if profile.has_only(STATUSES):
        return Verdict.OBEY if profile.has(NEGATIVE) else Verdict.PASS
    return Verdict.ASK if _may_part_rows(profile, meaning, context) else Verdict.PASS


def is_reversed(profile: Profile, role: TableRole) -> bool:
    """Returns whether the rows that hold would be those that say no, as under `sold_out` in an allow table."""
    meaning = meaning_of(profile.name)
    if role is TableRole.DENY:
        is_of_the_row = meaning_of(profile.examples.get(Reading.ON_SALE, "")) is Meaning.ACTIVE  # an active recall
        return meaning is Meaning.STOCK or (profile.has(STATUSES) and not is_of_the_row)
    return meaning in (Meaning.UNAVAILABLE, Meaning.BARRED) and not profile.has(STATUSES)


def may_mark_by_minus(profile: Profile) -> bool:
    """Returns whether a number below 0 may mean yes, as some databases write -1 for true."""
    return profile.has({Reading.BELOW_ZERO}) and not profile.has({Reading.SOME})


def _of_plain_name(profile: Profile, meaning: Meaning, role: TableRole) -> Verdict:
    """Returns the verdict on a column whose name is plain. A blank may mean none or not counted, so it asks."""
    if may_mark_by_minus(profile) and meaning is not Meaning.STOCK:
        return Verdict.ASK
    if meaning is Meaning.ACTIVE and profile.has_only({Reading.OTHER}) and profile.distinct > _MOST_STATUSES:
        return Verdict.PASS  # such as the dates of a column `published`
    holding = NEGATIVE if is_reversed(profile, role) else POSITIVE
    if profile.has_only(holding):
        return Verdict.PASS
    return Verdict.OBEY if profile.has_only(POSITIVE | NEGATIVE) else Verdict.ASK


def _of_deny(profile: Profile, meaning: Meaning, context: Context) -> Verdict:
    """Returns the verdict in a deny table. A row dropped wrongly offers a recalled item, so few columns are obeyed."""
    describes_items = squeeze(profile.name) in context.item_columns
    if meaning is Meaning.BARRED and profile.has_only(FLAGS | {Reading.SOME, Reading.ZERO}):
        return Verdict.ASK if describes_items and profile.has(NEGATIVE) else Verdict.OBEY
    if not _may_part_rows(profile, meaning, context):
        return Verdict.PASS
    if profile.rows >= _WHOLE_CATALOGUE * context.item_count:
        return Verdict.ASK
    if describes_items:
        return Verdict.PASS
    may_be_copied = meaning in (Meaning.STOCK, Meaning.UNKNOWN) and not context.is_alone
    return Verdict.WARN if may_be_copied else Verdict.ASK


def _may_part_rows(profile: Profile, meaning: Meaning, context: Context) -> bool:
    """Returns whether some of the rows may say yes and the others no."""
    has_blanks = profile.has({Reading.BLANK})
    varies = profile.distinct > 1 or has_blanks
    if profile.has_only(POSITIVE - {Reading.SOME}):
        return False
    if meaning is Meaning.STOCK and profile.has_only(NEGATIVE | {Reading.BLANK}):
        return False
    if profile.has_only(NEGATIVE) and not may_mark_by_minus(profile):
        may_be_sold_out = context.role is TableRole.ALLOW and context.is_alone and profile.has(NUMBERS)
        return may_be_sold_out
    if meaning.is_plain:
        return varies and not profile.has_only(POSITIVE)
    if meaning is Meaning.STATUS:
        is_count = profile.has_only({Reading.SOME}) and "stat" not in squeeze(profile.name)
        return varies and not is_count
    return varies and _looks_like_a_status(profile, context)


def _looks_like_a_status(profile: Profile, context: Context) -> bool:
    """Returns whether the cells alone suggest a quantity, a flag or a status, in a column whose name says nothing."""
    has_few_values = profile.distinct <= _MOST_STATUSES
    has_blanks = profile.has({Reading.BLANK})
    if profile.has({Reading.OFF_SALE}):
        return True
    # Among many other words, "no" or "0" is a name or a code.
    if profile.has(NEGATIVE | FLAGS) and (has_few_values or profile.has({Reading.SOME})):
        return True
    if squeeze(profile.name) in context.item_columns or profile.rows < _ROWS_TO_SHOW_A_STATUS:
        return False
    if profile.has(NUMBERS):
        return context.is_alone and has_blanks
    if context.is_alone:
        return has_few_values
    # Two words, or a mark beside blanks, may be yes and no in any language.
    return context.role is TableRole.ALLOW and profile.distinct <= 2
