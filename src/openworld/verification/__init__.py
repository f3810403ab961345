"""Bundles an experiment, verifies a bundle by recomputing it, and compares two experiments."""
