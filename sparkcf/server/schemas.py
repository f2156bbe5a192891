"""The requests and answers, as the OpenAPI page shows them. These only describe: `Recommender` does the checking."""

from collections.abc import Mapping

from sparkcf.live.limits import MOST_EVENTS, MOST_IDS, MOST_TOP_K

MOST_BYTES = 1_000_000

Schema = Mapping[str, object]


def _object(properties: Mapping[str, Schema], *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _ids(description: str) -> Schema:
    return {"type": "array", "items": _ID, "maxItems": MOST_IDS, "description": description}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _operation(request: Schema, example: Mapping[str, object]) -> dict[str, object]:
    schema = {**request, "additionalProperties": False, "examples": [example]}
    return {
        "requestBody": {"required": True, **_json("The keywords of the Python method.", schema)},
        "responses": {
            "200": _json("The list, best first.", _LIST),
            "400": _json("The body is not a JSON object.", _ERROR),
            "401": _json("The server has a token, and the request lacks it.", _ERROR),
            "413": _json(f"The body has more than {MOST_BYTES:,} bytes.", _ERROR),
            "422": _json("A field is unknown, malformed or past its limit.", _ERROR),
            "503": _json("No worker answered in time.", _ERROR),
        },
    }


_ID = {"type": ["string", "integer"]}
_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_INTEGER = {"type": "integer"}
_ERROR = _object({"detail": _TEXT}, "detail")
_EVENT = _object(
    {"item": _ID, "timestamp": {"type": ["string", "number"]}, "event": _TEXT, "quantity": _NUMBER, "rating": _NUMBER},
    "item",
)
_LIST = _object(
    {
        "version": {**_TEXT, "description": "The model's version."},
        "bundled": {**_TEXT, "description": "When the bundle was made."},
        "items": {"type": "array", "items": _object({"item": _ID, "rank": _INTEGER, "score": _NUMBER}, "item", "rank")},
        "unknown_items": {**_INTEGER, "description": "How many of the request's item ids were passed over."},
    },
    "version",
    "items",
)
_SHARED_FIELDS: dict[str, Schema] = {
    "attributes": {"type": "object", "description": 'The user\'s attributes, such as {"store": "north"}.'},
    "top_k": {**_INTEGER, "default": 10, "minimum": 1, "maximum": MOST_TOP_K},
    "allow": _ids("Only these items may be listed."),
    "deny": _ids("These items are not listed."),
}
_RECOMMEND_FIELDS: dict[str, Schema] = {
    "user": {**_ID, "description": "With no user, or an unknown one, the list is a visitor's."},
    "events": {
        "type": "array",
        "items": {"anyOf": [_ID, _EVENT]},
        "maxItems": MOST_EVENTS,
        "description": "What the user did since the bundle was made.",
    },
    "basket": {**_ids("The items in the cart."), "maxItems": MOST_EVENTS},
    **_SHARED_FIELDS,
    "explain": {"type": "boolean", "default": False},
}
_SIMILAR_FIELDS: dict[str, Schema] = {
    "item": _ID,
    "relation": {"enum": ["alike", "together"], "default": "alike"},
    **_SHARED_FIELDS,
}

RECOMMEND = _operation(_object(_RECOMMEND_FIELDS), {"user": 17, "events": [204, 31], "top_k": 10})
SIMILAR = _operation(_object(_SIMILAR_FIELDS, "item"), {"item": 204, "top_k": 10})
