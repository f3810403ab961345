"""Builds, splits and indexes knowledge graphs."""
