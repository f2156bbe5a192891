"""The orders that a list can have."""

from enum import Enum

from sparkcf.core.stored import stored


@stored("rank_by", "value")
class RankBy(str, Enum):
    RELEVANCE = "relevance"  # whichever of the next five the pipeline serves
    RERANKER = "reranker"
    RETRIEVAL = "retrieval"  # the first stage alone
    EXPOSURE = "exposure"
    TRENDING = "trending"
    BUY_AGAIN = "buy-again"
    POPULARITY = "popularity"
    RATING = "rating"

    def __str__(self) -> str:
        return self.value
