"""This package builds the HTML report and its exported tables and figures."""
