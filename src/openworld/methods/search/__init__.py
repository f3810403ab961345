"""Search methods combine a link predictor's edge truth values by fuzzy logic."""
