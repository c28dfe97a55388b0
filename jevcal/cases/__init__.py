"""Cases: one columnar table, and the readers that fill it."""
