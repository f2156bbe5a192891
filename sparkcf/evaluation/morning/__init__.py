"""The morning report: how the served lists did since their training, and how much tonight changes them."""
