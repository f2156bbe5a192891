"""Live lists: their speed, their memory and their agreement with the batch commands."""
