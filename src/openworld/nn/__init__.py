"""This package holds the tensor operations that predictors and methods share."""
