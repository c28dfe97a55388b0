"""The gate that decides live, in Python and as a coding agent's hook.

- `gate.Gate` makes `decisions` through `calls`, screens tool results, and keeps the `log` and
  its `sessions`.
- `hook` is the process. It reads an event in its agent's `dialects`, and `events` acts on it,
  with the `history` of what became of earlier commands.
"""

DEFAULT_DEADLINE = 10.0
