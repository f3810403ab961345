"""Provides utilities that do not depend on graphs or models."""
