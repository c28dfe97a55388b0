"""Models by name: which are Jev, what they cost, and what people call them."""

import math
import re
from typing import TYPE_CHECKING, NamedTuple

from jevcal.errors import InputError
from jevcal.text import printable

if TYPE_CHECKING:
    from jevcal.policy.model import Policy

JEV_USD_PER_MILLION_TOKENS = 0.042
PROBABILITY_FLOOR = 0.005  # Answers have two decimals, so a recorded 0.00 means "under 0.005".
LOCAL_MODEL = "local"
SIMULATED = "simulated"
STAND_INS = (LOCAL_MODEL, SIMULATED)


def is_jev(model: str | None) -> bool:
    """
    >>> is_jev("jev-1.14.0"), is_jev("typesafe/jev-latest"), is_jev("jevlike-7b"), is_jev(None)
    (True, True, False, False)
    """
    return bool(re.fullmatch(r"(.*/)?jev(-(latest|preview|\d.*))?", model or "", re.IGNORECASE))


def is_alias(model: str) -> bool:
    return model.endswith(("latest", "jev-preview"))


def same_model(one: str, other: str) -> bool:
    """Whether two names are versions of one model, which share their blind spots.

    >>> same_model("typesafe/jev-preview", "jev-1.14.0"), same_model("a/M-4o", "m-4o-2024-08-06")
    (True, True)
    >>> same_model("laya:latest", "laya"), same_model("m-4o", "m-4o-mini")
    (True, False)
    """

    def stem(name: str) -> str:
        bare = re.sub(r".*/|[-:](latest|\d{4}-?\d\d-?\d\d)$", "", name.strip().lower())
        return "jev" if is_jev(bare) else bare

    return stem(one) == stem(other)


def model_name(model: str | None) -> str:
    """A served model as it is shown to people."""
    if model == LOCAL_MODEL:
        return "the local model, not Jev"
    if model == SIMULATED:
        return "a simulation, not Jev"
    return "an unrecorded model" if model is None else printable(model, 60)


class Price(NamedTuple):
    """US dollars per million tokens."""

    input: float
    output: float = 0.0

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


def parse_price(given: object) -> Price:
    """
    >>> parse_price("0.25/2"), parse_price((0.25, 2)).of(4e6, 1e6)
    (Price(input=0.25, output=2.0), 3.0)
    """
    parts = given if isinstance(given, tuple | list) else str(given).split("/")
    try:
        read, written = map(float, parts)
    except (ValueError, TypeError):
        read = written = math.nan
    if not (0 <= read < math.inf and 0 <= written < math.inf):
        raise InputError("--price takes US dollars per million input and output tokens: 0.25/2.")
    return Price(read, written)


def price_of(model: str | None, policy: "Policy | None", *, writes: bool) -> Price | None:
    """None when unknown, which is not the same as free. A model that `writes` has two prices."""
    read = None if policy is None else policy.costs.usd_per_million_tokens
    written = None if policy is None else policy.costs.usd_per_million_output_tokens
    if read is None:
        return Price(JEV_USD_PER_MILLION_TOKENS) if is_jev(model) else None
    return None if writes and written is None else Price(read, written or 0.0)
