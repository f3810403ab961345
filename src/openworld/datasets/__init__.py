"""Provides the catalogue of data sets and the readers for users' graph files."""
