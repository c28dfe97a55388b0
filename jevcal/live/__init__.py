"""The gate that decides live, in Python and as a coding agent's hook.

- `gate.Gate` makes `decisions`, does the `screening` of tool results, and keeps the `log`.
- `hook` is the process. It reads an event in its agent's `dialects`, and `events` acts on it.
"""
