"""This package holds the content-addressed store and the published results that link into it."""
