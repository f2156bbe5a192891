"""File formats, in and out: opening tables, and replacing outputs safely."""
