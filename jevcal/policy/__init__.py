"""The gate: its policy file, its expressions, and the one evaluator."""
