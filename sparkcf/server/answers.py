"""From a request's bytes to its answer. `Recommender` checks the values, so only what is JSON's own is checked here."""

import inspect
import json
import logging
import math
import re
import traceback
from collections.abc import Callable

from sparkcf.errors import InputError, unknown_name
from sparkcf.live.recommender import Recommender
from sparkcf.server.messages import Answer

log = logging.getLogger(__name__)

_DEEPEST = 3  # a list, an event in it, and that event's values
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell these, and UTF-8 cannot


def answer(recommender: Recommender, method_name: str, body: bytes) -> Answer:
    """Returns the list, or the reason why there is none. The caller has the recommender to itself."""
    try:
        keywords = json.loads(body)
    except RecursionError:
        return Answer.error(400, "the body is nested too deeply.")
    except json.JSONDecodeError as error:
        return Answer.error(400, f"the body is not JSON: {error}.")
    except ValueError:
        return Answer.error(400, "the body is not UTF-8, or holds a number that is too long.")
    if not isinstance(keywords, dict):
        return Answer.error(400, 'the body must be a JSON object, such as {"top_k": 10}.')
    try:
        return _listed(recommender, method_name, keywords)
    except InputError as error:
        return Answer.error(422, str(error))
    except Exception as error:
        # The error's own message may quote the request, which must stay out of the log.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error(f"/{method_name} failed with {type(error).__name__}:\n{frames.rstrip()}")
        return Answer.error(500, "the list could not be made. The server's log says where it failed.")


def _listed(recommender: Recommender, method_name: str, keywords: dict[str, object]) -> Answer:
    method = getattr(recommender, method_name)
    _check_names(method, keywords)
    for name, value in keywords.items():
        _check_value(name, value)
    unknown_before = recommender.unknown_items
    items = method(**keywords)
    unknown = recommender.unknown_items - unknown_before
    content = {"version": recommender.version, "bundled": recommender.bundled, "items": items, "unknown_items": unknown}
    return Answer(200, json.dumps(content, allow_nan=False).encode(), unknown)


def _check_names(method: Callable[..., object], keywords: dict[str, object]) -> None:
    parameters = inspect.signature(method).parameters
    for name in keywords:
        if name not in parameters:
            raise unknown_name("field", name[:40], parameters)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in keywords:
            raise InputError(f"the field {name} is missing.")


def _check_value(field: str, value: object, depth: int = 1) -> None:
    if depth > _DEEPEST:
        raise InputError(f"{field} is nested too deeply.")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{field} holds NaN or an infinite number. Leave that value out.")
    if isinstance(value, str) and _HALF_A_CHARACTER.search(value):
        raise InputError(f"{field} holds text that is not Unicode.")
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for member in value:
            _check_value(field, member, depth + 1)
