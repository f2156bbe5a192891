"""The models that the papers compare against, and the plain baselines."""
