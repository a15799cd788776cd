"""Rows, turned into predefined and simulated examples."""
