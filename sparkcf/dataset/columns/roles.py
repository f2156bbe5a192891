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
from sparkcf.io.column_names import USUAL_NAMES, ColumnNames, spellings, squeeze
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
        """`required` has the columns that were found already: the ids, and any rating."""
        self._table, self._given, self._sample = table, given, sample
        self._user, self._item, self._required = str(required.user), str(required.item), required
        self._free = [name for name in sample.names if name not in required.named().values()]
        self._date_parts: DateParts | None = None

    def of_ratings(self) -> Roles:
        time, time_of_day = self._time()
        self._require_fullest_user()
        return Roles(replace(self._required, time=time), time_of_day, unused=self._free, date_parts=self._date_parts)

    def of_events(self) -> Roles:
        kind, amount, label = self._named("event"), self._named("amount"), self._named("label")
        basket = self._named("basket")
        (time, time_of_day), kind = self._time(), kind or self._kind()
        label, money = label or self._label(kind), None
        if not amount and (amount := self._amount()) and self._is_money(amount):
            self._free.append(money := amount)
            amount = None
        self._require_fullest_user()
        basket = basket or self._take(next(iter(self._called(USUAL_NAMES["basket"])), None))
        names = replace(self._required, time=time, event=kind, amount=amount, label=label, basket=basket)
        return Roles(names, time_of_day, money, self._free, self._date_parts)

    def _named(self, meaning: ColumnRole) -> str | None:
        """By the user, now or when the model was trained."""
        if not (wanted := getattr(self._given, meaning)):
            return None
        if self._given.binding:
            return self._take(self._given.require(self._table, meaning))
        return self._take(next(iter(self._called([wanted])), None))

    def _time(self) -> tuple[str | None, str | None]:
        split_dates = named_date_parts(self._free)
        sample, named = self._sample, self._named("time")
        if parts := self._confirmed([each for each in split_dates if named in each.columns]):
            return self._joined(parts[0], None)
        if named and not (self._free and sample.is_time_of_day(named)):
            return named, self._time_of_day(named)
        usual = self._called(USUAL_NAMES["time"])
        speak_of_time = self._where(f"{_TIME}|{_TIME_OF_DAY}") if usual else self._free
        # Beside a year and a month, `date` may be the day of the month, and `time` the time of day.
        is_doubtful = bool(named or (split_dates and self._called(["date", "time"])))
        if len(usual) <= 1 and set(speak_of_time) <= set(usual) and not is_doubtful:  # so the rows need not be read
            return self._take(next(iter(usual), None)), None
        dated = [name for name in usual if sample.is_date(name)]
        dated.sort(key=lambda name: (sample.distinct(name) == 1, sample.is_whole_days(name)))
        if not dated or sample.distinct(dated[0]) == 1:
            dated = self._only("time", self._other_dates(usual)) or dated
        if (not dated or sample.distinct(dated[0]) == 1) and (own := self._own_split_date(split_dates)):
            return self._joined(own, named)
        if dated:
            return self._take(dated[0]), named or self._time_of_day(dated[0])
        orders = usual or self._only("time", self._where(_ORDER, self._is_order))
        return named or self._take(next(iter(orders), None)), None

    def _other_dates(self, usual: list[str]) -> list[str]:
        """Beside a usual column that gives an order, only a name that speaks of time competes with it."""

        def is_time(name: str) -> bool:
            sample, is_numeric = self._sample, self._sample.numbers(name) is not None
            if _says(_ANOTHER_DATE, name) or (is_numeric and (_says(_IDENTIFIER, name) and not _says(_TIME, name))):
                return False
            is_attribute = self._is_attribute(name) and not _says(_OF_THE_EVENT, name)
            return sample.is_date(name) and sample.distinct(name) > 1 and not is_attribute

        dated = self._where(_TIME if usual else "", is_time)
        dated = [name for name in dated if not any(self._sample.is_day_of(name, other) for other in dated)]
        return [name for name in dated if _says(_TIME, name)] or dated

    def _own_split_date(self, split_dates: list[DateParts]) -> DateParts | None:
        """The event's date, and not one that describes the user or the item, such as a film's year and month."""
        ignored = set(map(squeeze, self._table.options.ignore or ()))
        own = {}
        for parts in self._confirmed(split_dates):
            varied = [name for name in parts.columns if self._sample.distinct(name) > 1]
            if not varied or all(map(self._is_attribute, varied)) or _says(_ANOTHER_DATE, parts.columns[0]):
                continue
            if not ignored & {squeeze(parts.name), squeeze(parts.days().name)}:
                own[parts.columns[0]] = parts
        return own[self._only("time", list(own))[0]] if own else None

    def _confirmed(self, split_dates: list[DateParts]) -> list[DateParts]:
        return [parts for each in split_dates if (parts := each.confirmed(self._sample))]

    def _joined(self, parts: DateParts, clock: str | None) -> tuple[str, str | None]:
        """The name of the joined date, and any column that has its time of day."""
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
        if not (spoken := self._where(_TIME_OF_DAY, lambda name: not _says(_DURATION, name))):
            return None
        clocks = [name for name in spoken if self._sample.is_time_of_day(name)]
        is_date = self._sample.is_date(date) and self._sample.is_whole_days(date)
        return self._take(clocks[0]) if len(clocks) == 1 and is_date else None

    def _is_order(self, name: str) -> bool:
        """A day of the week or of the month is none."""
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
        if found := self._only("event", [name for name in by_name if name in by_values] or varied or by_name):
            return self._take(found[0])
        doubtful = [name for name in few if _says(_MAY_BE_KIND, name) and sample.distinct(name) > 1]
        if doubtful := [name for name in doubtful if not self._is_attribute(name)]:
            raise self._doubt("event", doubtful)
        return None

    def _label(self, kind: str | None) -> str | None:
        """A 0 under `click` is an item that was passed over. Under `purchased` it may still be a view."""
        sample = self._sample
        sure = self._where(_LABEL, sample.is_label)
        others = [name for name in self._free if _says(_MAY_BE_LABEL, name) or is_usual_kind(name)]
        has_kinds = bool((sure or others) and kind and sample.distinct(kind) > 1)
        if len(sure) == 1 and not has_kinds:
            return self._take(sure[0])
        doubtful = sure or [name for name in others if not has_kinds and sample.is_label(name)]
        if doubtful := [name for name in doubtful if sample.distinct(name) > 1 and not self._is_attribute(name)]:
            raise self._doubt("label", doubtful)
        return None

    def _amount(self) -> str | None:
        usual = self._called(USUAL_NAMES["amount"])
        if usual and squeeze(usual[0]) != "amount":
            return self._take(usual[0])
        others = self._where(_AMOUNT, lambda name: self._sample.numbers(name) is not None)
        # In kilograms, a weight is the item's own.
        counts = [name for name in others if not (_says("weight", name) and self._is_measure_of_item(name))]
        return self._take(next(iter([*usual[1:], *self._only("amount", counts), *usual]), None))

    def _is_measure_of_item(self, name: str) -> bool:
        return self._sample.describes(name, self._item) and bool(np.any(np.asarray(self._sample.numbers(name)) % 1))

    def _is_money(self, name: str) -> bool:
        if spellings(name)[-1] != "amount":
            return False
        text = self._sample.values(name)
        has_cents = text.str.contains(rf"[.,](?!0+$)\d\d?$|\.\d{{4,}}$|{values.CURRENCY_SIGN}").any()
        return bool(has_cents or self._where(_CURRENCY) or self._sample.describes(name, self._item))

    def _require_fullest_user(self) -> None:
        if self._given.user or not (people := self._where(_PERSON)):
            return
        fullest, filled = max(people, key=self._sample.filled), self._sample.filled(self._user)
        if filled < 0.5 * self._sample.filled(fullest) and self._sample.distinct(fullest) > 1:
            raise InputError(
                f'column "{self._user}" of {self._table.name} is blank in {1 - filled:.0%} of the rows, where '
                f'"{fullest}" has an id in {self._sample.filled(fullest):.0%}. Say which holds the users: '
                f"--user-col {shlex.quote(fullest)} (or --user-col {shlex.quote(self._user)}, to leave the guests out)."
            )

    def _is_attribute(self, name: str) -> bool:
        return any(self._sample.describes(name, key) for key in (self._user, self._item))

    def _called(self, wanted: tuple[str, ...] | list[str]) -> list[str]:
        """Best first."""
        found = (
            name
            for spelling in range(3)
            for each in wanted
            for name in self._free
            if spellings(name)[spelling] == squeeze(each)
        )
        return list(dict.fromkeys(found))

    def _where(self, pattern: str, test: Callable[[str], bool] = bool) -> list[str]:
        return [name for name in self._free if _says(pattern, name) and test(name)]

    def _take(self, name: str | None) -> str | None:
        self._free = [each for each in self._free if each != name]
        return name

    def _only(self, meaning: ColumnRole, names: list[str]) -> list[str]:
        if len(names) > 1:
            raise self._doubt(meaning, names)
        return names

    def _doubt(self, meaning: ColumnRole, names: list[str]) -> InputError:
        table, first = self._table, shlex.quote(names[0])
        what = {"event": "the kind of event", "label": "whether the user took the item"}.get(meaning, f"the {meaning}")
        listed, example = " or ".join(f'"{name}"' for name in names), self._sample.values(names[0])[0]
        use = f"--{meaning}-col {first}"
        if meaning == "label":
            use += f" to leave out the rows with 0, or --event-col {first} to keep them as another kind"
        return InputError(
            f'column {listed} of {table.name} may say {what}: "{names[0]}" holds values such as "{example}". '
            f"If it does: {use}. If not: {table.options.ignoring(table.role, names)}"
        )


def _says(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, words_of(re.sub(r":\w+$|^(\w+\.)+(?=\w{3})", "", name))))
