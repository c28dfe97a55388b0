"""The DuckDB store: datasets, their runs and labels, and the replies that were paid for."""
