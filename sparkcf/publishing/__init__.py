"""From a trained model to a served version: writing it, reading it back, and the quality gate."""
