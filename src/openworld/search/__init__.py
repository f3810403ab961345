"""This package holds the fuzzy solver and the extraction of witnesses."""
