"""The last stage: business rules, which bar, boost, pin and cap items as an order is cut into lists."""
