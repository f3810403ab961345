"""This package answers queries interactively: it provides sessions, ranking and explanations."""
