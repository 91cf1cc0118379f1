"""The primitives and their shape rules, one file for each family. The backend has a file of lowerings for each.

An operand called `size` gives the extent of a new dynamic axis. If it has axes itself, its maximum counts.
"""
