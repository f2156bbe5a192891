"""Sizes past which input is refused."""

MOST_ITEMS = 5_000_000
MOST_LABEL_UNITS = 4_000  # per attribute table, after encoding
MOST_KERNEL_IDS = 1_000_000
MOST_TOP_K = 10_000
MOST_RATINGS_PER_SHARD = 100_000_000
LARGEST_RATING = 1e15
