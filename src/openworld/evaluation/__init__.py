"""Filtered ranks and the metrics made from them."""
