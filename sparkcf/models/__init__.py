"""The models. Their maths is numpy over shards and knows nothing of Spark."""
