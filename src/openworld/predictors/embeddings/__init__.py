"""This package holds the link predictors that learn a vector for each entity."""
