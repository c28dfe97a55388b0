"""What calls are likely to cost, what they did cost, and whether one more fits the limit."""

from collections.abc import Callable

from jevcal.models import Price
from jevcal.replay.cache import Call
from jevcal.replay.client import Reply

MOST_OUTPUT = 16_000  # Tokens of one reply. It leaves room to think, and few models allow less.
# There is no public tokenizer. Even a one-line request is billed some hundreds of tokens.
_TOKENS_PER_CALL = 300
_BYTES_PER_TOKEN = 4
_LIKELY_OUTPUT = 100


class Budget:
    """`writes` says whether the model is billed for what it writes."""

    def __init__(
        self,
        price_of: Callable[[str], Price | None],
        model: str,
        max_cost: float | None,
        *,
        writes: bool,
    ) -> None:
        self.max_cost = max_cost
        self.price = price_of(model)
        # Of the calls made so far. None once a reply leaves them unknown.
        self.input_tokens: int | None = 0
        self.cost_usd: float | None = 0.0
        self._price_of = price_of
        self._committed = 0.0  # Dollars spent, and set aside for calls in flight.
        self._reserved: dict[Call, float] = {}
        self._most_per_byte = 1.0
        self._most_per_call = 0
        self._writes = writes
        # A limit on cost holds only with one on each reply. It gets half the money at most.
        self.output_limit: int | None = None
        if writes and max_cost is not None and self.price and self.price.output:
            affordable = max(int(max_cost / 2 / self.price.of(0, 1)), _LIKELY_OUTPUT)
            self.output_limit = min(affordable, MOST_OUTPUT)
        self._most_output = self.output_limit or 0

    def likely(self, calls: list[Call]) -> tuple[int, float | None]:
        """The input tokens and the cost to expect."""
        tokens = sum(_TOKENS_PER_CALL + _bytes(call) // _BYTES_PER_TOKEN for call in calls)
        if self.price is None:
            return tokens, None if calls else 0.0
        return tokens, self.price.of(tokens, len(calls) * _LIKELY_OUTPUT if self._writes else 0)

    def reserve(self, call: Call) -> bool:
        """Set aside the most that a call could cost, if the limit has room for that."""
        # A token is at least a byte, unless this server has shown that it counts otherwise.
        tokens = max(self._most_per_byte * _ceiling(call), self._most_per_call)
        most = self.price.of(tokens, self._most_output) if self.price else 0.0
        if self.max_cost is not None and self._committed + most > self.max_cost:
            return False
        self._reserved[call] = most
        self._committed += most
        return True

    def release(self, call: Call, *, maybe_billed: bool) -> None:
        reserved = self._reserved.pop(call)
        if not maybe_billed:
            self._committed -= reserved
        elif self.price is None:
            self.cost_usd = None

    def charge(self, call: Call, reply: Reply) -> None:
        tokens, price = reply.usage.get("input_tokens"), self._price_of(reply.model)
        written = reply.usage.get("output_tokens") if self._writes else 0
        self.release(call, maybe_billed=tokens is None or written is None)
        if tokens is None or written is None:
            self.input_tokens = self.cost_usd = None
            return
        self._most_per_byte = max(self._most_per_byte, tokens / _ceiling(call))
        self._most_per_call = max(self._most_per_call, tokens)
        self._most_output = max(self._most_output, written)
        # A relay may serve Jev under a name of its own: the limit then goes by the model asked for.
        cost = (price or self.price or Price(0)).of(tokens, written)
        self._committed += cost
        if self.input_tokens is not None:
            self.input_tokens += tokens
        if self.cost_usd is not None:
            self.cost_usd = None if price is None else round(self.cost_usd + cost, 12)


def _ceiling(call: Call) -> int:
    return _TOKENS_PER_CALL + _bytes(call)


def _bytes(call: Call) -> int:
    return len(call.questions.encode()) + len(call.state.encode(errors="replace"))
