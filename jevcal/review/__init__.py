"""Choosing cases to label, and getting the labels from a terminal or a sheet."""
