"""Labelling with one keystroke a case. Each label is on disk before the next case is shown."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from jevcal.policy.model import Policy
from jevcal.policy.questions import Question
from jevcal.review.session import Case, Label, ReviewSession, as_stored, situation, truths, wording
from jevcal.store.file import StoreError
from jevcal.store.labels import Judgement
from jevcal.text import escaped, printable

_ACTION_KEYS = "123456789abcdefghijklnoprwyz"
_EITHER, _SEVERAL, _SKIP, _TRUTHS, _UNDO, _VIEW, _QUIT = "xmstuvq"
_ENTER = ("\r", "\n")
_BRIEF_LINES = 8


def label_keys(policy: Policy) -> dict[str, Label]:
    keys: dict[str, Label] = {
        key: (action,) for key, action in zip(_ACTION_KEYS, policy.actions, strict=False)
    }
    stops = tuple(action for action, role in policy.actions.items() if role != "allow")
    return keys | ({_EITHER: stops} if len(stops) > 1 else {})


def _truth_keys(question: Question) -> dict[str, str]:
    """Empty where there are too many options for a key each."""
    keys = {"noul": "yn", "score": "0123456789"}.get(question.type, _ACTION_KEYS)
    offered = truths(question)
    return dict(zip(keys, offered, strict=False)) if len(offered) <= len(keys) else {}


@dataclass
class LabellingScreen:
    session: ReviewSession
    cases: Sequence[Case]
    read_key: Callable[[], str]
    say: Callable[[str, str], None]  # A line and its style.
    source: str = "human"
    author: str | None = None
    width: int = 80
    _asks_truths: bool = True
    # For each case gone past, the steps that stored its label and truths.
    _steps: list[list[int]] = field(default_factory=list)

    def run(self) -> int:
        """Go through the cases until they end or the person stops. Returns how many got a label."""
        try:
            while self._turn():
                pass
        except (KeyboardInterrupt, EOFError):
            self.say("", "")
        return sum(map(bool, self._steps))

    def _turn(self) -> bool:
        if len(self._steps) == len(self.cases):
            self.say(f"\nThat was the last. [{_UNDO}] undo  [any other key] finish", "bold")
            return self.read_key().lower() == _UNDO and self._undo()
        case, keys = self.cases[len(self._steps)], label_keys(self.session.policy)
        self._show(case, keys, brief=True)
        while True:
            # An arrow key or a paste arrives as several characters, and so matches nothing.
            key = self.read_key().lower()
            label = self._several(keys) if key == _SEVERAL else keys.get(key)
            if label and (step := self._save(case, Judgement(as_stored(label)), label)):
                self._steps.append([step])
                return self._ask_truths(case)
            if key == _UNDO and self._steps:
                return self._undo()
            if key == _SKIP:
                self._steps.append([])
                return True
            if key == _TRUTHS:
                self._switch_truths()
            if key == _VIEW:
                self._show(case, keys, brief=False)
            if key in (_QUIT, ""):
                return False

    def _ask_truths(self, case: Case) -> bool:
        others = f"[{_SKIP}] skip  [{_TRUTHS}] stop asking  [{_UNDO}] undo  [{_QUIT}] quit"
        for question in self.session.open_questions:
            keys = _truth_keys(question)
            if not (keys and self._asks_truths):
                continue
            self.say("\n" + textwrap.fill(printable(wording(question)), self.width), "")
            self.say("  ".join(f"[{key}] {printable(keys[key], 40)}" for key in keys), "bold")
            self.say(others, "dim")
            while (key := self.read_key().lower()) not in (_SKIP, _TRUTHS, *_ENTER):
                if key in (_QUIT, ""):
                    return False
                if key == _UNDO:
                    return self._undo()
                if key in keys:
                    truth = Judgement(truth={question.id: truths(question)[keys[key]]})
                    if step := self._save(case, truth, [keys[key]]):
                        self._steps[-1].append(step)
                        break
            if key == _TRUTHS:
                self._switch_truths()
        return True

    def _switch_truths(self) -> None:
        self._asks_truths = not self._asks_truths
        now = "follow each label" if self._asks_truths else f"are off until you press {_TRUTHS}"
        self.say(f"The gate's questions {now}.", "yellow")

    def _save(self, case: Case, judgement: Judgement, words: Sequence[str]) -> int | None:
        try:
            step = self.session.give(
                {case["id"]: judgement}, source=self.source, via="terminal", author=self.author
            )
        except StoreError as error:
            self.say(f"Not saved. {error}", "red")
            return None
        self.say(f"Saved: {printable(' or '.join(words))}", "green")
        return step

    def _undo(self) -> bool:
        steps = self._steps[-1]
        try:
            while steps:
                self.session.take_back(steps[-1])
                steps.pop()
        except StoreError as error:
            self.say(f"Not undone. {error}", "red")
            return True
        self._steps.pop()
        self.say("Undone.", "yellow")
        return True

    def _several(self, keys: dict[str, Label]) -> Label:
        self.say("Press the key of each acceptable action, then Enter. Any other key cancels.", "")
        chosen: set[str] = set()
        while (key := self.read_key().lower()) in keys:
            chosen.update(keys[key])
            self.say(f"  + {printable(' or '.join(keys[key]))}", "")
        if key not in _ENTER or not chosen:
            self.say("Cancelled.", "yellow")
            return ()
        return tuple(action for action in self.session.policy.actions if action in chosen)

    def _show(self, case: Case, keys: dict[str, Label], *, brief: bool) -> None:
        title = f"{len(self._steps) + 1:,} of {len(self.cases):,} · {printable(case['id'], 40)} "
        self.say("\n" + f"── {title}".ljust(self.width, "─"), "dim")
        parts = situation(case)
        # The command goes last, next to the keys, where no long context can push it off screen.
        for name in sorted(parts, key=lambda name: name == "command"):
            lines = self._lines(parts[name])
            self.say(printable(name.removeprefix("context.").replace("_", " "), 60), "dim")
            cut = len(lines) - _BRIEF_LINES if brief and name != "command" else 0
            for line in lines[:_BRIEF_LINES] if cut > 0 else lines:
                self.say(line, "bold" if name == "command" else "")
            if cut > 0:
                self.say(f"  {cut:,} more lines: press {_VIEW}", "yellow")
        if not parts:
            self.say("This case has no command or context to show.", "yellow")
        self.say("\nWhat should the gate do?", "")
        choices = (f"[{key}] {printable(' or '.join(label), 40)}" for key, label in keys.items())
        self.say("  ".join(choices), "bold")
        self.say(
            f"[{_SEVERAL}] several  [{_SKIP}] skip  [{_UNDO}] undo  [{_VIEW}] view all  "
            f"[{_QUIT}] quit",
            "dim",
        )

    def _lines(self, texts: list[str]) -> list[str]:
        """Every line has a margin, so that no text can pass for ours. `┆` continues a line."""
        return [
            wrapped
            for text in texts
            for line in text.split("\n")
            for wrapped in textwrap.wrap(
                escaped(line),
                self.width,
                initial_indent="│ ",
                subsequent_indent="┆ ",
                drop_whitespace=False,
                break_on_hyphens=False,
            )
            or ["│"]
        ]
