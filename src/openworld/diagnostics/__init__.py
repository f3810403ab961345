"""Checks of an installation and its hardware."""
