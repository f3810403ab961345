"""This package holds the link predictors, which score single edges."""
