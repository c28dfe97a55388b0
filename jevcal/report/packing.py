"""Arrays and text as the page carries them: compressed, in base64."""

import base64
import json
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 8  # A typed array in JavaScript must start at a multiple of its item's size.


class Packer:
    """Gathers arrays into one buffer. The page reads each back by the entry that `add` returns."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def add(self, array: NDArray[Any]) -> dict[str, Any]:
        narrowest = float if array.dtype.kind == "f" else np.min_scalar_type(array.max(initial=0))
        stored = array.astype(np.dtype(narrowest).newbyteorder("<"))
        entry = {"type": stored.dtype.name, "offset": len(self._buffer), "length": stored.size}
        self._buffer += stored.tobytes() + bytes(-stored.nbytes % _ALIGNMENT)
        return entry

    def packed(self) -> str:
        return _packed(bytes(self._buffer))


def packed_json(value: object) -> str:
    return _packed(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()
