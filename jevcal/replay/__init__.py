"""Asking a model about cases. The hook imports `backends`, so nothing is imported here.

- `plan` finds the distinct requests. `runner` or the `local` model answers them, for a `result`.
- `judge` asks a second model which cases people should look at.
- `calls` makes many at once within a `budget`, and keeps the replies in the `cache`.
- `backends` connects to a model: `client` for System One, `adapter` or `decisions` for others.
"""
