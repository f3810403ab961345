"""Builders and oracles that test modules share."""
