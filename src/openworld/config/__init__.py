"""Defines the experiment's schema, its overlays and its case studies."""
