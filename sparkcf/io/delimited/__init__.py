"""Reading CSV and other delimited text, as people save it."""
