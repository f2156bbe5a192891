"""The first stage: which items are searched, and which of them become a query's candidates."""
