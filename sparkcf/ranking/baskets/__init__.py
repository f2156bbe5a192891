"""What is bought together: for a product page, whose query is one item, and for a cart."""
