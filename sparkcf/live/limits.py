"""Sizes past which a live request is refused."""

MOST_EVENTS = 1_000  # and as many items in a basket
MOST_IDS = 10_000  # in `allow`, and in `deny`
MOST_TOP_K = 1_000
MOST_ATTRIBUTES = 100  # and as many members in the value of one
MOST_CHARACTERS = 1_000  # of an id, or of any other text
