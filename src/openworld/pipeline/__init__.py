"""This package turns an experiment into jobs, and handles their fingerprints, resources and progress."""
