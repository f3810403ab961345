"""This package holds the functions that the workflow's rules run. `pipeline.stage_table` declares each one."""
