"""Turns a table of text into triples or node attributes."""
