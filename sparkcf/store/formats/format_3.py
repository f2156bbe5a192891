"""Reading the first versions of format 3, and older ones, which did not store how many items are searched."""

from dataclasses import replace

from sparkcf.ranking.pipeline import Pipeline

_LARGEST_WHOLE_CATALOGUE = 50_000
_POOL_OF_A_LARGER_ONE = 24_576


def with_searched_items(pipeline: Pipeline) -> Pipeline:
    """Returns the pipeline with the width that its own release searched, so that it gives the lists that it gave."""
    is_whole = len(pipeline.scorer.catalogue) <= _LARGEST_WHOLE_CATALOGUE
    return replace(pipeline, searched_items=_LARGEST_WHOLE_CATALOGUE if is_whole else _POOL_OF_A_LARGER_ONE)
