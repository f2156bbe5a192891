"""The conditional LC-RBM, for logs with an order."""
