"""The gate that decides live, in Python and as a Claude Code hook."""
