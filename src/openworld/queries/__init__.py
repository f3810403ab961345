"""Exact answers, sampling and storage of queries."""
