"""From the tables that users have to checked, indexed shards."""
