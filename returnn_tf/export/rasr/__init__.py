"""Graphs for the RASR decoder."""
