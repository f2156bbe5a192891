"""Sizes past which input is refused."""

MOST_ITEMS = 5_000_000
MOST_LABEL_UNITS = 4_000  # per attribute table, after encoding
MOST_KERNEL_IDS = 1_000_000
MOST_TAGS = 20_000  # of all the items' attributes together, for the ranker
MOST_WORDS = 20_000  # the same, of their text
MOST_CHARACTERS_OF_TEXT = 500  # the rest of a cell is not read
MOST_EVENTS_PER_USER = 10_000  # beyond these, only the latest event of each item is kept
MOST_KINDS = 250
MOST_TOP_K = 10_000
MOST_RATINGS_PER_SHARD = 50_000_000
LARGEST_RATING = 1e15
MOST_RULE_ROWS = 200_000_000  # of a rule that is keyed by a column
MOST_KEY_COMBINATIONS = 100_000  # for each of which `similar` makes lists
MOST_AUDIENCE_ROWS = 20_000_000  # that the driver weighs, when the audiences share a limit
