"""How the reranker reads the shop's own features. `dataset/shop_features` gives each block of users their values."""
