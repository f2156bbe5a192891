"""A trained pipeline, made ready for the rows that arrived after its training."""

from dataclasses import dataclass

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Strings
from sparkcf.core.users import Items, Users
from sparkcf.dataset.profile import Schemas
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.scoring.core.block import LATE_EVENTS, LATE_ITEMS, LATE_RATINGS, Block
from sparkcf.scoring.core.late_items import described_items, item_attribute_names, new_items
from sparkcf.scoring.core.late_users import current_users
from sparkcf.scoring.core.schemas import plain_schemas, schemas_as_trained
from sparkcf.scoring.core.shop_features import CurrentFeatures
from sparkcf.store.manifest import Manifest


@dataclass(frozen=True)
class ScoringModel:
    pipeline: Pipeline  # its catalogue includes the new items
    schemas: Schemas  # how to read the cells of a block's late tables
    features: CurrentFeatures | None = None  # a pipeline that learnt from any needs them to rerank

    @classmethod
    def of(cls, trained: Pipeline, manifest: Manifest, late: Block) -> "ScoringModel":
        """Returns the model for late tables that are all in this process, with the columns that `block.py` names."""
        scorer = trained.scorer
        schemas = schemas_as_trained(plain_schemas(manifest), scorer)
        described = described_items(late.get(LATE_ITEMS), schemas.items, item_attribute_names(scorer))
        named = [factorize(late[name]["item"])[1] for name in (LATE_RATINGS, LATE_EVENTS) if name in late]
        return cls.with_items(trained, new_items(scorer, described, *named), schemas)

    @classmethod
    def with_items(cls, trained: Pipeline, items: Items | None, schemas: Schemas) -> "ScoringModel":
        """Returns the model whose catalogue ends with these new items."""
        return cls(trained.with_items(items) if items else trained, schemas)

    @property
    def scorer(self) -> Scorer:
        return self.pipeline.scorer

    def users(self, block: Block, wanted: Strings | None = None) -> Users:
        """Returns the wanted users, or everyone in the block, with their late rows folded in."""
        return self.with_features(current_users(block, self.scorer, self.schemas, wanted), block)

    def with_features(self, users: Users, block: Block) -> Users:
        return self.features.given_to(users, block, self.scorer.catalogue) if self.features else users
