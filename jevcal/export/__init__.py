"""Cases and thresholds in the forms that other tools read."""
