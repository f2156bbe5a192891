"""Late tables are read as training read its own, since a few rows cannot show what a whole log did."""

from dataclasses import replace

from sparkcf.core.task import RepeatPolicy
from sparkcf.dataset.cleaning.events import EventSchema
from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.profile import Schemas
from sparkcf.features.attributes import AttributeSchema
from sparkcf.features.encoding import Encoding
from sparkcf.models.scorer import Scorer
from sparkcf.store.manifest import Manifest


def plain_schemas(manifest: Manifest) -> Schemas:
    """Returns the schemas of tables that have no names or options of their own."""
    settings = manifest["settings"]
    return Schemas(
        ratings=RatingSchema(repeats=RepeatPolicy(settings["duplicates"])),
        users=AttributeSchema("the users table", "users"),
        items=AttributeSchema("the items table", "items"),
        events=EventSchema(
            kind_column="kind", amount_column="amount", value_column="value", weights=settings.get("kinds", {})
        ),
    )


def schemas_as_trained(given: Schemas, scorer: Scorer) -> Schemas:
    """Returns the schemas with what training found out: the order of a date's parts, the scale, and the sets."""
    schemas = replace(given)
    if schemas.ratings:
        two_values = (scorer.scale.low, scorer.scale.high) if scorer.scale.two_valued else None
        repeats = replace(schemas.ratings.repeats, two_values=two_values)
        schemas.ratings = replace(schemas.ratings, repeats=repeats)
    if schemas.ratings and schemas.ratings.day_first is None:
        schemas.ratings = replace(schemas.ratings, day_first=scorer.clock.day_first)
    if schemas.events and schemas.events.day_first is None:
        schemas.events = replace(schemas.events, day_first=scorer.clock.day_first)
    if schemas.users:
        schemas.users = with_trained_sets(schemas.users, scorer.user_encoding)
    if schemas.items:
        schemas.items = with_trained_sets(schemas.items, scorer.item_encoding)
    return schemas


def with_trained_sets(schema: AttributeSchema, encoding: Encoding) -> AttributeSchema:
    """Returns the schema in which a column that was a set in training is one again, without being declared."""
    sets = {attribute.name: "set" for attribute in encoding.attributes if attribute.kind == "set"}
    return replace(schema, overrides={**sets, **schema.overrides})
