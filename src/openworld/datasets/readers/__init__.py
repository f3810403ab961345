"""Provides one reader for each file format."""
