"""Lists within a page load: a bundle, and the `Recommender` that opens it with no Spark."""
