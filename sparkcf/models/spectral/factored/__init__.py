"""The solver that scales, which holds alpha as a product of two factors."""
