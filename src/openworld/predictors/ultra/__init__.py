"""This package holds the ULTRA link predictor."""
