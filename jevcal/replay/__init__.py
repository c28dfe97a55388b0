"""Asking a model about cases. The hook imports `client`, so nothing is imported here."""
