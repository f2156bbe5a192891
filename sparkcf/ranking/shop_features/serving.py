"""What a trained pipeline keeps of the shop's features, and what the log says of them."""

import logging
from dataclasses import replace

from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.shop_features.feature import USER, Feature
from sparkcf.dataset.shop_features.snapshot import recent_levels
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.shop_features.columns import NO_SHOP_FEATURES, ShopFeatures
from sparkcf.ranking.training.choice import RankerFindings

log = logging.getLogger(__name__)


def with_served_features(pipeline: Pipeline, dataset: Dataset, findings: RankerFindings) -> Pipeline:
    """Returns the pipeline with the features that its reranker learnt from. Any other order reads none."""
    if not dataset.features or dataset.feature_shards is None or not pipeline.signals:
        return pipeline
    served = NO_SHOP_FEATURES
    if pipeline.reranker:
        dropped = [feature.name for feature in dataset.features if feature.name in findings["dropped"]]
        kept = [feature for feature in dataset.features if feature.name not in dropped]
        levels = recent_levels(dataset.feature_shards, kept, dataset.items.vocabulary, dataset.clock)
        served = ShopFeatures(dataset.features, dropped, dict(sorted(levels.items())))
    return replace(pipeline, signals=replace(pipeline.signals, shop_features=served))


def report_features(features: list[Feature], findings: RankerFindings) -> None:
    """Logs what each feature adds to a reranker that has just been learnt."""
    if not features:
        return
    gains = findings["gains"]
    lines = ["What each feature adds to the chance given to the held-out items, beside all else:"]
    for feature in sorted(features, key=lambda each: -gains[each.name]):
        line = f"  {feature.name}: {gains[feature.name]:+.1%}"
        if feature.name in findings["dropped"]:
            line += ", so it is dropped"
        elif feature.kind == USER:
            line += "; a user's feature is never dropped, since it acts only through the others"
        lines.append(line)
    log.info("\n".join(lines))
