"""Choosing thresholds, and correcting probabilities."""
