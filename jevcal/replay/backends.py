"""The services that can answer a gate's questions. Each SDK is imported when it is first used."""

from typing import TYPE_CHECKING

from jevcal.errors import InputError
from jevcal.policy.schema import Backend

if TYPE_CHECKING:
    from jevcal.replay.client import Client


def connect(
    backend: Backend,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    timeout: float,
    retries: int = 0,
) -> "Client":
    """A client whose calls block. The key and the address default to the back end's variables."""
    if backend != "typesafe":
        raise InputError(f"The back end {backend} is not available.")
    from jevcal.replay.client import Client

    return Client(api_key, base_url, timeout=timeout, retries=retries)
