"""How a version's files are laid out, and the readers of earlier formats."""
