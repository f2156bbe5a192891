"""Model folders and output folders that stay whole whatever happens."""
