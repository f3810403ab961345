"""This package holds the `paths` link predictor, which scores edges by mined rules and neighbor statistics."""
