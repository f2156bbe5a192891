"""Refusing data that its profile shows to be unfit for training."""

import logging
from collections.abc import Sequence

import numpy as np

from sparkcf.core.scale import Scale, stray_ratings
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.data.attributes import AttributeSchema
from sparkcf.data.kernels import KernelRoot
from sparkcf.data.profile import Profile, Schemas
from sparkcf.errors import InputError

log = logging.getLogger(__name__)


def rating_scale(profile: Profile, table: str, max_dropped: float) -> Scale:
    counts = profile.counts
    rows = counts.ratings + counts.repeats + counts.dropped
    if counts.dropped > max_dropped * rows:
        raise InputError(
            f"{counts.dropped:,} of the {rows:,} rows of {table} lack a user, an item or a rating, which is more "
            f"than max_dropped ({max_dropped:g}) allows. Mend the export, or raise that setting."
        )
    if not counts.ratings:
        raise InputError(f"{table} is empty: it has no ratings. Check the job that writes it.")
    low, high = float(profile.extremes.index[0]), float(profile.extremes.index[-1])
    if low == high:
        raise InputError(
            f"every rating in {table} is {low:g}. These models need explicit ratings with at least two "
            "values, such as stars or thumbs up and down; for clicks or purchases alone, use an implicit model."
        )
    mean = counts.rating_sum / counts.ratings
    deviation = np.sqrt(max(counts.rating_squares / counts.ratings - mean**2, 1e-12 * (high - low) ** 2))
    return Scale.of(low, high, float(mean), float(deviation), profile.distinct)


def warn_of_strays(profile: Profile, table: str, scale: Scale) -> list[float]:
    if strays := stray_ratings(profile.extremes, profile.counts.ratings):
        log.warning(
            f"a few ratings in {table} lie far from all the others: "
            f"{', '.join(f'{each:g}' for each in strays[-5:])}. They stretch the scale to {scale}, and with it "
            "what counts as good. If they are mistakes, drop those rows."
        )
    return strays


def require_shared_ids(profile: Profile, schemas: Schemas, user_kernel: KernelRoot, item_kernel: KernelRoot) -> None:
    counts, raters, rated = profile.counts, profile.example_raters, list(profile.rated_items[:1])
    items_described = Vocabulary(profile.items.index.to_numpy()).count_known(profile.rated_items)
    _require_described(schemas.users, schemas, profile.users.index, counts.raters_described, raters)
    _require_described(schemas.items, schemas, profile.items.index, items_described, rated)
    _require_in_kernel("user", user_kernel, counts.raters_in_kernel, raters)
    _require_in_kernel("item", item_kernel, item_kernel.vocabulary.count_known(profile.rated_items), rated)


def _require_described(
    table: AttributeSchema | None, schemas: Schemas, ids: Sequence[str], shared: int, rated: list[str]
) -> None:
    if table and not len(ids):
        raise InputError(f"{table.table} is empty. Check the job that writes it, or train without --{table.role}.")
    if table and not shared:
        raise InputError(
            f'no id in {table.table} (column "{table.id_column}", e.g. "{ids[0]}") occurs in {schemas.ratings.table} '
            f'(e.g. "{rated[0]}"). Make the two id formats agree, or train without --{table.role}.'
        )


def _require_in_kernel(side: str, kernel: KernelRoot, shared: int, rated: list[str]) -> None:
    if len(kernel.ids) and not shared:
        raise InputError(
            f'no id in the --{side}-kernel table (e.g. "{kernel.ids[0]}") occurs among the {side}s of the ratings '
            f'(e.g. "{rated[0]}"). Make the two id formats agree, or train without it.'
        )
