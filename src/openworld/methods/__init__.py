"""This package holds the query answering methods, one subpackage each, and the executors that they share."""
