"""DP-SGD, and the checks that a model passes before it trains that way."""
