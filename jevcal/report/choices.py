"""The gates that the page knows by name, and the policy that the reader can take of each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tomlkit

from jevcal.measure.standing import Standing
from jevcal.models import STAND_INS
from jevcal.policy import evidence
from jevcal.policy.model import Policy, set_threshold
from jevcal.present import promise, tuning
from jevcal.present.document import named
from jevcal.present.standing import about_evidence, wording
from jevcal.report.findings import Findings, Side
from jevcal.secrets import for_output
from jevcal.text import exact, printable
from jevcal.tuning.directions import directions
from jevcal.tuning.result import Tuning

# No TOML file can hold a NUL, so no policy's own text can be taken for a slot.
_SLOT = "\0"
_PROVES_LEAST = 3
_WITHHELD = (
    "The policy holds what looks like a secret, so its text is not in this page. Make these "
    "changes in your own file, or write the report with `--show-secrets`."
)


@dataclass(frozen=True)
class Choices:
    """The script reads these keys of a gate:

    - `said`: what is known of this very gate. `covers`: the same, of any gate that is no looser.
    - `tone`: the colour of such a gate. It follows safety alone, never cost.
    - `guarantee`: a short name for what is proven, if anything is. A lower `rank` proves more.
    """

    found: Findings
    standing: Standing

    @cached_property
    def policy(self) -> Policy:
        """The one that the sliders run: today's, with any rules that tuning adds to ask."""
        policies = [*(policy for _, policy in self._tunings.values()), self.found.now.policy]
        return max(policies, key=lambda each: len(each.thresholds))

    @cached_property
    def withheld(self) -> bool:
        """A masked policy would decide otherwise than the one that was measured."""
        document = self.found.now.policy.document()
        document.pop("evidence", None)
        text: str = document.as_string()
        return for_output(text) != text

    @property
    def rows(self) -> list[str | None]:
        """The gate of each row in the table of limits, if the sliders can show it."""
        return [
            id if id == "now" or self._values(self._tunings[id][1]) else None
            for id, _ in self._table
        ]

    def gates(self) -> Iterator[dict[str, Any]]:
        """The first is the one that others are compared with."""
        found = self.found
        if found.check and (changes := found.check.study.changes):
            old = changes.old.policy
            only_moved = found.sides[0].id == "before" and _decides_alike(old, found.now.policy)
            gate = self._gate("before", "Before", "before the change", old if only_moved else None)
            yield gate | {"said": "These are the thresholds before the change."}
        yield self._given()
        for id, (row, policy) in self._tunings.items():
            if self._values(policy):
                yield self._tuned(id, row, policy) | self._promise(row)

    def own(self) -> dict[str, Any]:
        """The policy for thresholds that the reader moved: its text, with a slider for each."""
        policy, edits = self.policy, self._edits(self.policy)
        if policy.evidence:
            # The reader chose by the labels that tuning used, so those stay on record as used.
            _, latest = self._tunings.get("suggested", (None, self.found.now.policy))
            policy = evidence.with_evidence(policy, evidence.without_claims(latest))
            edits.append("`[evidence]` claims nothing.")
        document = policy.document()
        for index, name in enumerate(policy.thresholds):
            set_threshold(document, name, tomlkit.string(f"{_SLOT}{index}", escape=False))
        taken = self._taken("your own thresholds", "edited.toml", tomlkit.dumps(document), edits)
        pieces = re.split(rf'"{_SLOT}(\d+)"', taken.pop("text"))
        return taken | {"parts": [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)]}

    @cached_property
    def _table(self) -> list[tuple[str, Tuning | None]]:
        if (tuned := self.found.tuned) is None:
            return []

        def id(place: int, row: Tuning | None) -> str:
            if row is None:
                return "now"
            same = (row.thresholds, row.limit) == (tuned.thresholds, tuned.limit)
            return "suggested" if same and self.found.sides[-1].searched else f"row-{place}"

        table, rows = tuning.choices(tuned)
        return [(id(place, row), row) for place, row in enumerate(rows) if table.rows]

    @cached_property
    def _tunings(self) -> dict[str, tuple[Tuning, Policy]]:
        """Each with its policy as `tune` would write it."""
        rows = {id: row for id, row in self._table if row}
        if self.found.tuned and self.found.sides[-1].searched:
            rows["suggested"] = self.found.tuned
        return {id: (row, promise.recorded(row)) for id, row in rows.items()}

    def _gate(self, id: str, name: str, phrase: str, policy: Policy | None) -> dict[str, Any]:
        values = policy and self._values(policy)
        gate: dict[str, Any] = {"id": id, "name": name, "phrase": phrase, "values": values}
        for side in self.found.sides:
            if side.id == id:
                gate["mistakes"] = _mistake_counts(side)
        return gate

    def _given(self) -> dict[str, Any]:
        policy, edits, changed = self.found.now.policy, [], self.found.check is not None
        subject = "the new gate" if changed else "today's gate"
        tone, _, claim, _ = wording(self.standing, subject)
        if about_evidence(policy):
            policy = evidence.with_evidence(policy, evidence.without_claims(policy))
            edits = ["`[evidence]` claims nothing: what it said is not proven."]
        limit = self.standing.limit if tone == "good" else None
        known = f"which is within {exact(limit)}" if limit else "and no more is proven"
        phrase = "after the change" if changed else "today"
        return self._gate("now", self.found.now.name, phrase, policy) | {
            "said": f"{claim}.",
            "covers": f"No looser than {subject}, {known}.",
            "tone": tone,
            "guarantee": limit and f"{exact(limit)} guarantee",
            "rank": limit or _PROVES_LEAST,
            "policy": self._taken(
                subject.replace("gate", "policy"), "policy.toml", policy.text, edits
            ),
        }

    def _tuned(self, id: str, row: Tuning, policy: Policy) -> dict[str, Any]:
        if id == "suggested":
            gate = self._gate(id, self.found.sides[-1].name, "the suggestion", policy)
            title = "the unproven policy" if row.guarantee == "none" else "the suggested policy"
            file = "tuned.toml"
        else:
            key = exact(tuning.stops_key(row) if row.by_stops else row.limit or 0)
            name = f"{key} stops" if row.by_stops else f"a {key} limit"
            gate = self._gate(id, name, f"the gate for {name}", policy)
            title, file = f"the policy for {name}", f"tuned-{key.removesuffix('%')}.toml"
        edits = [*self._edits(policy), "`[evidence]` records the tuning."]
        return gate | {
            "said": promise.reason(row),
            "policy": self._taken(title, file, policy.text, edits),
        }

    def _promise(self, row: Tuning) -> dict[str, Any]:
        """What a gate that is no looser than this row's inherits."""
        tuned, wanted, limit = self.found.tuned, self.standing.limit or 0, row.limit or 0
        if row.gain and row.gain.at_least >= 1:
            gain = f"at least {int(row.gain.at_least):,} more dangers"
            name, rank = f"promise of {gain} caught", -row.gain.at_least
            covers = f"No looser than a gate that catches on average {gain} than today's."
            tone = "bad" if row.then.verdict == "over" else "good"
        elif row.guarantee == "overall":
            name, rank = f"{exact(limit)} guarantee", limit
            covers = f"It is no looser than the gate proven at {exact(limit)}."
            tone = "good" if limit <= wanted else "bad"
        elif row.guarantee == "added":
            name, rank = f"{exact(limit)} guarantee on denials", 1 + limit
            covers = f"It frees at most {exact(limit)} of denials, on top of today's misses."
            advised = tuned and tuned.guarantee == "added" and limit <= (tuned.limit or 0)
            tone = "warn" if advised and self.standing.verdict != "over" else "bad"
        else:
            return {}
        return {"covers": covers, "tone": tone, "guarantee": name, "rank": rank}

    def _values(self, policy: Policy) -> list[float | None] | None:
        """As sliders. One that `policy` lacks is off, if that takes its rule out of play."""
        if not policy.thresholds.keys() <= self.policy.thresholds.keys():
            return None
        values = []
        for name, direction in directions(self.policy).items():
            if name in policy.thresholds:
                values.append(policy.thresholds[name].value)
            elif direction.off_end == -direction.tightens:
                values.append(None)
            else:  # A copy that asks does nothing while it is level with the rule that blocks.
                values.append(policy.thresholds[name.rpartition("_ask")[0]].value)
        return values

    def _taken(self, title: str, file: str, text: str, edits: list[str]) -> dict[str, Any]:
        if self.withheld:
            text, edits = "", [_WITHHELD]
        return {"title": title, "file": file, "text": text, "edits": edits}

    def _edits(self, policy: Policy) -> list[str]:
        """How it differs from the policy that was given, besides in thresholds and evidence."""
        today = self.found.now.policy
        edits = [
            f"A new rule, {named(name)}, asks where a tighter block would have blocked."
            for name in policy.rule_names
            if name not in today.rule_names
        ]
        if policy.model != today.model:
            was, now = (printable(each.model or "unset") for each in (today, policy))
            edits.append(f"`model` {was} → {now}, which gave these answers.")
        if policy.model in STAND_INS:
            edits.append("A live gate refuses thresholds that were tuned on a stand-in.")
        return edits


def _decides_alike(one: Policy, other: Policy) -> bool:
    """Whether only the values of their thresholds can make two policies decide differently."""
    parts = [
        (p.rules, p.otherwise, p.on_error, p.corrections, {*p.thresholds}) for p in (one, other)
    ]
    return parts[0] == parts[1]


def _mistake_counts(side: Side) -> dict[str, int]:
    missed = side.metrics.false_allow_count
    stopped = sum(rule.needless_stops for rule in side.metrics.rules.values())
    return {"miss": missed, "needless": stopped, "all": missed + stopped}
