"""The last stage: business rules, which bar, boost, pin, cap and make room for items as an order is cut into lists."""
