"""What trains many models: compare, tune and the papers' experiments, with their reports."""
