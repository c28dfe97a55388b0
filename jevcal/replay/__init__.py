"""Asking a model about cases. The hook imports `client`, so nothing is imported here.

- `plan` finds the distinct requests. `runner` or the `local` model answers them, for a `result`.
- `judge` asks a second model which cases people should look at.
- `calls` makes many at once within a `budget`, through a `client` or a `chat` client.
"""
