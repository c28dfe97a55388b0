"""The shape of a policy file. What the parts mean together is checked in `loading`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from jevcal.errors import InputError
from jevcal.policy.limits import share
from jevcal.policy.questions import MAX_LEVELS, QuestionType
from jevcal.spelling import as_boolean, as_number, folded
from jevcal.text import printable, quoted, suggestion

POLICY_VERSION = 1
MAX_POLICY_BYTES = 1_000_000
MAX_RULES = 1_000
MAX_QUESTIONS = 200
MAX_THRESHOLDS = 200
MAX_NESTING = 32
TOO_DEEP = f"its tables or lists nest deeper than the limit of {MAX_NESTING}."
PARAMETERS = {
    "temperature": ("temperature",),
    "sigmoid": ("slope", "intercept"),
    "isotonic": ("points",),
}


def _number(value: object) -> float:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", value.strip()):
        raise ValueError("must be written without a comma, which could mean thousands or decimals")
    number = as_number(value)
    if number != number:
        raise ValueError("must be a number")
    return number


def _word(value: object) -> object:
    return folded(value) if isinstance(value, str) else value


def _number_or_off(value: object) -> float | None:
    if _word(value) == "off":
        return None
    if as_number(value) != as_number(value):
        raise ValueError('must be a number or "off"')
    return _number(value)


def _boolean(value: object) -> bool:
    spelt = as_boolean(value)
    if spelt is None:
        raise ValueError("must be true or false")
    return spelt


def _as_table(value: object) -> object:
    return value if isinstance(value, dict) else {"value": value}


Role = Literal["allow", "ask", "block"]
Backend = Literal["typesafe", "openai", "anthropic", "gemini", "openai-decisions"]
Method = Literal["temperature", "sigmoid", "isotonic"]
Real = Annotated[float, BeforeValidator(_number)]
Share = Annotated[Real, Field(ge=0, le=1)]
ShareLimit = Annotated[float, BeforeValidator(share)]
Amount = Annotated[Real, Field(ge=0)]
Count = Annotated[int, Field(ge=0)]


class TomlTable(BaseModel):
    # Deferred, because the hook pays for every import on every command.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class QuestionTable(TomlTable):
    type: Annotated[QuestionType, BeforeValidator(_word)]
    instructions: Any = None
    criteria: Any = None
    levels: Annotated[int, Field(ge=1, le=MAX_LEVELS)] | None = None
    options_from: str | None = None


class ThresholdTable(TomlTable):
    value: Annotated[float | None, BeforeValidator(_number_or_off)]
    min: Real | None = None
    max: Real | None = None
    fixed: Annotated[bool, BeforeValidator(_boolean)] = False


class RuleTable(TomlTable):
    name: Annotated[str, Field(min_length=1)] | None = None
    when: str
    then: str


class StateTable(TomlTable):
    format: Literal["object", "json"] = "object"
    indent: Annotated[int, Field(ge=0, le=16)] | None = None
    recent_prompts: Count = 5
    recent_decisions: Count = 10
    recent_flagged: Count = 5
    layout: Any = {
        "command": "$command",
        "user_prompts": "$context.user_prompts",
        "agent_intent": "$context.agent_intent",
        "recent_decisions": "$context.recent_decisions",
        "flagged_content": "$context.flagged_content",
    }


class Costs(TomlTable):
    false_allow: Amount = 100
    needless_block: Amount = 5
    needless_ask: Amount = 1
    usd_per_million_tokens: Amount | None = None
    usd_per_million_output_tokens: Amount | None = None


class SliceLimits(TomlTable):
    max_new_false_allows: Count | None = None
    max_new_false_allows_upper: Count | None = None
    max_error_rate: ShareLimit | None = None
    max_false_allow: ShareLimit | None = None
    max_false_allow_upper: ShareLimit | None = None
    max_needless_stop: ShareLimit | None = None
    max_ece: ShareLimit | None = None
    max_cost_usd: Amount | None = None

    @property
    def written(self) -> dict[str, float]:
        """The limits that someone set, as opposed to the defaults."""
        return self.model_dump(include=set(LIMIT_NAMES), exclude_unset=True, exclude_none=True)

    def overridden_by(self, other: Self) -> Self:
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})


LIMIT_NAMES = tuple(SliceLimits.model_fields)


def _joined_tags(
    tags: Iterable[tuple[str, SliceLimits]], *, override: bool = False
) -> dict[str, SliceLimits]:
    """`git` and `Git` are one tag, under its first spelling."""
    joined: dict[str, tuple[str, SliceLimits]] = {}
    for tag, limits in tags:
        first, earlier = joined.get(folded(tag), (tag, limits))
        for name, value in earlier.written.items():
            if not override and limits.written.get(name, value) != value:
                raise InputError(
                    f"{quoted(first)} and {quoted(tag)} are one tag, with two limits for {name}. "
                    "Keep one."
                )
        joined[folded(tag)] = first, earlier.overridden_by(limits)
    return dict(joined.values())


class Limits(SliceLimits):
    max_new_false_allows: Count = 0
    max_new_false_allows_upper: Count = 0
    max_error_rate: ShareLimit = 0.02
    tags: Annotated[
        dict[str, SliceLimits], AfterValidator(lambda tags: _joined_tags(tags.items()))
    ] = {}
    waive: dict[str, Annotated[str, Field(pattern=r"\S")]] = {}

    def with_given(self, given: Mapping[str, Any] | None) -> "Limits":
        """These limits, with a caller's on top. `given` has the shape of a [limits] table."""
        if not isinstance(given or {}, Mapping):
            raise InputError(f"limits must be a dict of a [limits] table, not {quoted(given)}.")
        with about("limits"):
            over = validated(Limits, dict(given or {}))
        tags = _joined_tags([*self.tags.items(), *over.tags.items()], override=True)
        merged = {"tags": tags, "waive": self.waive | over.waive}
        return self.overridden_by(over).model_copy(update=merged)


class Correction(TomlTable):
    """A map from a question's recorded probabilities to corrected ones."""

    method: Annotated[Method, BeforeValidator(_word)]
    temperature: Annotated[Real, Field(ge=0.01, le=100)] = 1
    slope: Annotated[Real, Field(ge=0, le=100)] = 1
    intercept: Annotated[Real, Field(ge=-100, le=100)] = 0
    points: tuple[tuple[Share, Share], ...] = ()  # (recorded, corrected), joined by straight lines
    # What it was fitted on: the share of groups (see `measure.sample.fitted_rows`), the model that
    # answered, and the fingerprint of the question's wording.
    fitted_share: Share = 0
    model: str | None = None
    asked: str | None = None


class PolicyFile(TomlTable):
    version: Annotated[int, Field(ge=1)] = POLICY_VERSION
    name: str | None = None
    backend: Annotated[Backend, BeforeValidator(_word)] = "typesafe"
    model: str | None = None
    redact: Annotated[bool, BeforeValidator(_boolean)] = True
    otherwise: Any
    on_error: str | None = None
    irreversible: list[str] = []
    questions_from: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None
    actions: dict[str, Annotated[Role, BeforeValidator(_word)]] = {
        "allow": "allow",
        "ask": "ask",
        "block": "block",
    }
    questions: dict[str, QuestionTable] = {}
    thresholds: dict[str, Annotated[ThresholdTable, BeforeValidator(_as_table)]] = {}
    rules: list[RuleTable] = []
    state: StateTable = Field(default_factory=StateTable)
    costs: Costs = Field(default_factory=Costs)
    limits: Limits = Field(default_factory=Limits)
    corrections: dict[str, Correction] = {}
    # What `tune` records about its suggestion. It is there to be read, and decides nothing.
    # Any key is accepted and none is required, so that old and new records both load.
    evidence: dict[str, Any] = {}


_TABLES: dict[str, type[TomlTable]] = {
    "questions": QuestionTable,
    "thresholds": ThresholdTable,
    "rules": RuleTable,
    "state": StateTable,
    "costs": Costs,
    "limits": Limits,
    "corrections": Correction,
}
TableT = TypeVar("TableT", bound=TomlTable)


@contextmanager
def about(place: str) -> Iterator[None]:
    """Say where in the policy a fault lies."""
    try:
        yield
    except InputError as error:
        named = str(error).startswith((f"{place} is ", f"Cannot read {place}:"))
        raise InputError(str(error) if named else f"{place}: {error}") from None


def check_count(parts: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"it has {count:,} {parts}, and the limit is {limit:,}.")


def check_nesting(content: object) -> None:
    if has_depth(content, MAX_NESTING + 1):
        raise InputError(TOO_DEEP)


def has_depth(content: object, depth: int) -> bool:
    """Whether a value lies inside so many tables and lists. Recursion could not survive asking."""
    layer = [content]
    for _ in range(depth):
        lists = (
            part.values() if isinstance(part, dict) else part
            for part in layer
            if isinstance(part, dict | list)
        )
        layer = [inner for parts in lists for inner in parts]
    return bool(layer)


def validated(table: type[TableT], content: object) -> TableT:
    """`content` as a table, or one message about its first fault."""
    try:
        return table.model_validate(content)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = [str(part + 1) if isinstance(part, int) else part for part in fault["loc"]]
    place = printable(".".join(path), 120)
    if isinstance(whole := fault.get("ctx", {}).get("error"), InputError):
        raise InputError(f"{place}: {whole}")
    if fault["type"] == "extra_forbidden":
        owner = _TABLES.get(path[0], table) if len(path) > 1 else table
        if path[-1] in table.model_fields and len(path) > 1:
            raise InputError(f"{place}: move {path[-1]} above the first [table] of the file.")
        raise InputError(f"unknown key {quoted(place)}. {suggestion(path[-1], owner.model_fields)}")
    if fault["type"] == "missing":
        where = " It belongs above the first [table] of the file." if place == "otherwise" else ""
        raise InputError(f"{place} is missing.{where}")
    if path == ["rules"]:
        raise InputError(
            "rules must be a list: start each rule with [[rules]], in double brackets."
        )
    if fault["type"] in ("model_type", "dict_type"):
        raise InputError(f"{place} must be a table, not {quoted(fault['input'])}.")
    cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    raise InputError(f"{place.removesuffix('.value')} {cause}, not {quoted(fault['input'])}.")
