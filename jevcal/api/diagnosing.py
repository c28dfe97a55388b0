"""`jevcal.mistakes`, and its result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jevcal.api import GivenCases, GivenPolicy, opened_gate
from jevcal.diagnosis.patterns import Mistakes, find_mistakes
from jevcal.measure.run import apply_policy
from jevcal.present import html
from jevcal.present import mistakes as words
from jevcal.present.notes import say_all

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class MistakesResult:
    """What `facts` holds, such as `policy`, is its own attribute too."""

    facts: Mistakes

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "facts"), name)

    @property
    def verdict(self) -> str:
        """What to change, in plain sentences, one finding a line."""
        return "\n".join(words.verdict(self.facts))

    @property
    def warnings(self) -> tuple[str, ...]:
        return say_all(self.facts.notes)

    def to_dict(self) -> dict[str, Any]:
        """The same as `jevcal mistakes --json`."""
        return words.as_dict(self.facts)

    def to_frame(self) -> "pd.DataFrame":
        """One row per pattern."""
        import pandas as pd

        return pd.DataFrame(words.as_rows(self.facts), columns=words.COLUMNS)

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return html.for_notebook(words.blocks(self.facts), self.warnings)


def mistakes(cases: GivenCases, policy: GivenPolicy | None = None) -> MistakesResult:
    """Group the needless stops and false allows of `policy`, and say what to do about each group.

    Every label and review counts, in a sample or not. Without a policy, the preset that the
    answers fit is used.
    """
    return MistakesResult(find_mistakes(apply_policy(*opened_gate(cases, policy))))
