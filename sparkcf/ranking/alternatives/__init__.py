"""What a shopper would take instead of an item: by attributes and text first, and then by who else chose both."""
