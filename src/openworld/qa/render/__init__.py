"""This package renders query results as text, JSON, CSV and HTML."""
