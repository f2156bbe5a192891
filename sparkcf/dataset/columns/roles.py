"""Which column is the time, the kind, the label, the amount and the basket: by its name and by its values.

A column that may hold a role, while that role is empty, is refused. It is never passed over in silence.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from sparkcf.core.kinds import is_usual_kind, words_of
from sparkcf.core.limits import MOST_KINDS
from sparkcf.dataset.columns.date_parts import DateParts, named_date_parts
from sparkcf.dataset.columns.sample import ColumnSample
from sparkcf.errors import InputError
from sparkcf.io import values
from sparkcf.io.column_names import USUAL_NAMES, ColumnNames
from sparkcf.io.names import spellings, squeeze
from sparkcf.io.roles import ColumnRole
from sparkcf.io.table import Table
from sparkcf.io.values import holds_kinds

# Each is searched for in the words of a column's name.
_TIME = r"\b(time|timestamp|ts|date|datetime|dat|dt|day|when|at|on|epoch|unix\w*|created)\b"
_ORDER = r"\b(timestamp|ts|week|day)( no| number| num| index)?$"
_OF_THE_EVENT = r"\b(event|order|purchase|transaction|invoice|visit|session|click|view|review|rating)\b"
_ANOTHER_DATE = r"birth|dob\b|sign ?up|regist|join|since|releas|launch|publish|ship|deliver|expir|ingest|export|etl\b"
_TIME_OF_DAY = "time|hour|clock"
_DURATION = r"watch|play|dwell|spent|elapsed|duration|run"
_IDENTIFIER = r"\b(id|no|num|number|code|key|phone|isbn|sku|ean|upc|zip)$"
_KIND = r"(^|user )(event|action|behaviou?r|interaction|activity|feedback|engagement|verb)( ?(type|name|kind|code))?$"
_MAY_BE_KIND = r"^(type|kind)$|\b(event|action|behaviou?r|interaction|activity|feedback) (type|name|kind)$"
_LABEL = r"^((is|was|has|did) )?(click|clicks|clicked|clk|label|interacted|engaged)$"
_MAY_BE_LABEL = r"\b(label|target|y|response|outcome|relevan\w+|positive|convert\w*|conversion|accepted|interested)\b"
_AMOUNT = r"^weight$|^units$|\b(quantity|qty)\b|\b(play|listen|view|click|purchase|event) ?(count|cnt)$|^num plays$"
_CURRENCY = r"\b(currency|ccy|usd|eur|gbp)\b"
_PERSON = r"\b(user|visitor|anonymous|anon|client|cookie|device|customer|session|distinct|domain) ?(\w+ )?(\w*id|key)$"


@dataclass(frozen=True)
class Roles:
    names: ColumnNames
    time_of_day: str | None = None  # beside a time that is only a date
    money: str | None = None  # an amount that counts nothing, though its sign still shows a refund
    unused: list[str] = field(default_factory=list)
    date_parts: DateParts | None = None  # the columns that make the time, if no one column holds it


class RoleFinder:
    def __init__(self, table: Table, given: ColumnNames, required: ColumnNames, sample: ColumnSample) -> None:
        """Starts from the `required` columns, which were found already: the ids, and any rating."""
        self._table = table
        self._given = given
        self._required = required
        self._sample = sample
        self._user = str(required.user)
        self._item = str(required.item)
        # The columns that hold no role yet.
        self._free = [name for name in sample.names if name not in required.named().values()]
        self._date_parts: DateParts | None = None

    def of_ratings(self) -> Roles:
        time, time_of_day = self._time()
        self._require_fullest_user()
        return Roles(replace(self._required, time=time), time_of_day, unused=self._free, date_parts=self._date_parts)

    def of_events(self) -> Roles:
        # The columns that were named are taken first, so that no other role is guessed for them.
        kind = self._named("event")
        amount = self._named("amount")
        label = self._named("label")
        basket = self._named("basket")

        time, time_of_day = self._time()
        kind = kind or self._kind()
        label = label or self._label(kind)
        money = None
        if not amount:
            amount = self._amount()
            if amount and self._is_money(amount):
                money = amount
                amount = None
                self._free.append(money)
        value = self._value()
        self._require_fullest_user()
        basket = basket or self._take_first(self._called(USUAL_NAMES["basket"]))
        names = replace(self._required, time=time, event=kind, amount=amount, label=label, basket=basket, value=value)
        return Roles(names, time_of_day, money, self._free, self._date_parts)

    def _named(self, meaning: ColumnRole) -> str | None:
        """Returns the column that the user named for this role, now or when the model was trained."""
        wanted = getattr(self._given, meaning)
        if not wanted:
            return None
        if self._given.binding:
            return self._take(self._given.require(self._table, meaning))
        return self._take_first(self._called([wanted]))

    def _value(self) -> str | None:
        """Returns the column that was named for the values. It keeps any other role, such as showing refunds."""
        if not self._given.value:
            return None
        find = self._given.require if self._given.binding else self._given.find
        return self._take(find(self._table, "value"))

    def _time(self) -> tuple[str | None, str | None]:
        """Returns the column of times and, if that holds only dates, any column with the time of day."""
        split_dates = named_date_parts(self._free)
        named = self._named("time")
        if parts := self._confirmed([each for each in split_dates if named in each.columns]):
            return self._joined(parts[0], None)
        if named and not (self._free and self._sample.is_time_of_day(named)):
            return named, self._time_of_day(named)
        usual = self._called(USUAL_NAMES["time"])
        speak_of_time = self._where(f"{_TIME}|{_TIME_OF_DAY}") if usual else self._free
        # Beside a year and a month, `date` may be the day of the month, and `time` the time of day.
        is_doubtful = bool(named or (split_dates and self._called(["date", "time"])))
        if len(usual) <= 1 and set(speak_of_time) <= set(usual) and not is_doubtful:  # so the rows need not be read
            return self._take_first(usual), None
        return self._time_by_values(usual, split_dates, named)

    def _time_by_values(
        self, usual: list[str], split_dates: list[DateParts], named_clock: str | None
    ) -> tuple[str | None, str | None]:
        """Tries in turn the usual columns' dates, other dates, a date in parts, and numbers that give an order."""
        sample = self._sample
        dated = [name for name in usual if sample.is_date(name)]
        dated.sort(key=lambda name: (sample.distinct(name) == 1, sample.is_whole_days(name)))
        if not dated or sample.distinct(dated[0]) == 1:
            dated = self._only("time", self._other_dates(usual)) or dated
        if not dated or sample.distinct(dated[0]) == 1:
            own = self._own_split_date(split_dates)
            if own:
                return self._joined(own, named_clock)
        if dated:
            return self._take(dated[0]), named_clock or self._time_of_day(dated[0])
        orders = usual or self._only("time", self._where(_ORDER, self._is_order))
        return named_clock or self._take_first(orders), None

    def _other_dates(self, usual: list[str]) -> list[str]:
        """Returns the other columns that may date the event. Beside a usual one, they must speak of time."""

        def is_time(name: str) -> bool:
            sample = self._sample
            is_numeric = sample.numbers(name) is not None
            if _says(_ANOTHER_DATE, name) or (is_numeric and (_says(_IDENTIFIER, name) and not _says(_TIME, name))):
                return False
            is_attribute = self._is_attribute(name) and not _says(_OF_THE_EVENT, name)
            return sample.is_date(name) and sample.distinct(name) > 1 and not is_attribute

        dated = self._where(_TIME if usual else "", is_time)
        dated = [name for name in dated if not any(self._sample.is_day_of(name, other) for other in dated)]
        return [name for name in dated if _says(_TIME, name)] or dated

    def _own_split_date(self, split_dates: list[DateParts]) -> DateParts | None:
        """Returns the event's date in parts, and not the user's or the item's, such as a film's year and month."""
        ignored = self._table.options.ignored
        own = {}
        for parts in self._confirmed(split_dates):
            varied = [name for name in parts.columns if self._sample.distinct(name) > 1]
            if not varied or all(map(self._is_attribute, varied)) or _says(_ANOTHER_DATE, parts.columns[0]):
                continue
            if not ignored & {squeeze(parts.name), squeeze(parts.days().name)}:
                own[parts.columns[0]] = parts
        return own[self._only("time", list(own))[0]] if own else None

    def _confirmed(self, split_dates: list[DateParts]) -> list[DateParts]:
        confirmed = [each.confirmed(self._sample) for each in split_dates]
        return [parts for parts in confirmed if parts]

    def _joined(self, parts: DateParts, clock: str | None) -> tuple[str, str | None]:
        """Takes the parts, and returns the name of the joined date and any column that has its time of day."""
        clocks = self._where(
            _TIME_OF_DAY, lambda name: not _says(_DURATION, name) and self._sample.is_time_of_day(name)
        )
        if not clock and len(clocks) == 1 and len(parts.columns) >= 3:
            clock = self._take(clocks[0])
        self._date_parts = parts.days() if clock else parts
        for name in self._date_parts.columns:
            self._take(name)
        return self._date_parts.name, clock

    def _time_of_day(self, date: str) -> str | None:
        spoken = self._where(_TIME_OF_DAY, lambda name: not _says(_DURATION, name))
        if not spoken:
            return None
        clocks = [name for name in spoken if self._sample.is_time_of_day(name)]
        is_date = self._sample.is_date(date) and self._sample.is_whole_days(date)
        return self._take(clocks[0]) if len(clocks) == 1 and is_date else None

    def _is_order(self, name: str) -> bool:
        """Says whether the column's numbers order the rows. A day of the week or of the month does not."""
        numbers = self._sample.numbers(name)
        return numbers is not None and (numbers.max() > 53 or _says(r"\b(timestamp|ts)$", name))

    def _kind(self) -> str | None:
        if usual := self._called(USUAL_NAMES["event"]):
            return self._take(usual[0])
        sample = self._sample
        few = self._where("", lambda name: 0 < sample.distinct(name) <= MOST_KINDS)
        few = [name for name in few if not sample.describes(name, self._item)]
        by_name = [name for name in few if _says(_KIND, name)]
        by_values = [name for name in few if holds_kinds(sample.values(name))]
        varied = [name for name in by_values if sample.distinct(name) > 1]
        by_both = [name for name in by_name if name in by_values]
        if found := self._only("event", by_both or varied or by_name):
            return self._take(found[0])
        doubtful = [name for name in few if _says(_MAY_BE_KIND, name) and sample.distinct(name) > 1]
        doubtful = [name for name in doubtful if not self._is_attribute(name)]
        if doubtful:
            raise self._doubt("event", doubtful)
        return None

    def _label(self, kind: str | None) -> str | None:
        """Returns the column whose 0 means passed over, as under `click`. Under `purchased` it may be a view."""
        sample = self._sample
        sure = self._where(_LABEL, sample.is_label)
        others = [name for name in self._free if _says(_MAY_BE_LABEL, name) or is_usual_kind(name)]
        has_kinds = bool((sure or others) and kind and sample.distinct(kind) > 1)
        if len(sure) == 1 and not has_kinds:
            return self._take(sure[0])
        doubtful = sure or [name for name in others if not has_kinds and sample.is_label(name)]
        doubtful = [name for name in doubtful if sample.distinct(name) > 1 and not self._is_attribute(name)]
        if doubtful:
            raise self._doubt("label", doubtful)
        return None

    def _amount(self) -> str | None:
        usual = self._called(USUAL_NAMES["amount"])
        if usual and squeeze(usual[0]) != "amount":
            return self._take(usual[0])
        others = self._where(_AMOUNT, lambda name: self._sample.numbers(name) is not None)
        # In kilograms, a weight is the item's own.
        counts = [name for name in others if not (_says("weight", name) and self._is_measure_of_item(name))]
        return self._take_first([*usual[1:], *self._only("amount", counts), *usual])

    def _is_measure_of_item(self, name: str) -> bool:
        return self._sample.describes(name, self._item) and bool(np.any(np.asarray(self._sample.numbers(name)) % 1))

    def _is_money(self, name: str) -> bool:
        if spellings(name)[-1] != "amount":
            return False
        text = self._sample.values(name)
        has_cents = text.str.contains(rf"[.,](?!0+$)\d\d?$|\.\d{{4,}}$|{values.CURRENCY_SIGN}").any()
        return bool(has_cents or self._where(_CURRENCY) or self._sample.describes(name, self._item))

    def _require_fullest_user(self) -> None:
        """Refuses a column of users that is mostly blank, where another column of people is not."""
        people = self._where(_PERSON)
        if self._given.user or not people:
            return
        fullest = max(people, key=self._sample.filled)
        filled = self._sample.filled(self._user)
        if filled < 0.5 * self._sample.filled(fullest) and self._sample.distinct(fullest) > 1:
            raise InputError(
                f'column "{self._user}" of {self._table.name} is blank in {1 - filled:.0%} of the rows, where '
                f'"{fullest}" has an id in {self._sample.filled(fullest):.0%}. Say which holds the users: '
                f"--user-col {shlex.quote(fullest)} (or --user-col {shlex.quote(self._user)}, to leave the guests out)."
            )

    def _is_attribute(self, name: str) -> bool:
        return any(self._sample.describes(name, key) for key in (self._user, self._item))

    def _called(self, wanted: tuple[str, ...] | list[str]) -> list[str]:
        """Returns the free columns that have one of these names, best first."""
        found = (
            name
            for spelling in range(3)
            for each in wanted
            for name in self._free
            if spellings(name)[spelling] == squeeze(each)
        )
        return list(dict.fromkeys(found))

    def _where(self, pattern: str, test: Callable[[str], bool] = bool) -> list[str]:
        """Returns the free columns whose names match the pattern, and which pass the test."""
        return [name for name in self._free if _says(pattern, name) and test(name)]

    def _take(self, name: str | None) -> str | None:
        self._free = [each for each in self._free if each != name]
        return name

    def _take_first(self, names: list[str]) -> str | None:
        return self._take(names[0]) if names else None

    def _only(self, meaning: ColumnRole, names: list[str]) -> list[str]:
        """Returns the names, and refuses more than one."""
        if len(names) > 1:
            raise self._doubt(meaning, names)
        return names

    def _doubt(self, meaning: ColumnRole, names: list[str]) -> InputError:
        table = self._table
        first = shlex.quote(names[0])
        what = {"event": "the kind of event", "label": "whether the user took the item"}.get(meaning, f"the {meaning}")
        listed = " or ".join(f'"{name}"' for name in names)
        example = self._sample.values(names[0])[0]
        use = f"--{meaning}-col {first}"
        if meaning == "label":
            use += f" to leave out the rows with 0, or --event-col {first} to keep them as another kind"
        return InputError(
            f'column {listed} of {table.name} may say {what}: "{names[0]}" holds values such as "{example}". '
            f"If it does: {use}. If not: {table.options.ignoring(table.role, names)}"
        )


def _says(pattern: str, name: str) -> bool:
    """Says whether the pattern is among the words of a column's name, without its type and its path."""
    return bool(re.search(pattern, words_of(re.sub(r":\w+$|^(\w+\.)+(?=\w{3})", "", name))))
