"""Graphs for other programs to run."""
