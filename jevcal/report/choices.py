"""The gates that the page knows by name, and the policy that the reader can take of each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tomlkit

from jevcal.models import STAND_INS
from jevcal.policy import evidence
from jevcal.policy.model import Policy, set_threshold
from jevcal.present.document import named
from jevcal.report.findings import Findings, Side
from jevcal.report.verdict import column_name, promise, standing
from jevcal.secrets import for_output
from jevcal.text import exact, printable
from jevcal.tuning.directions import directions
from jevcal.tuning.result import Tuning

# No TOML file can hold a NUL, so no policy's own text can be taken for a slot.
_SLOT = "\0"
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
    tuned: Tuning

    @cached_property
    def policy(self) -> Policy:
        """The one that the sliders run: today's, with any rules that tuning adds to ask."""
        rows = [] if self.found.check else [self.tuned, *self.found.frontier]
        policies = [*(row.policy for row in rows), self.found.now.policy]
        return max(policies, key=lambda each: len(each.thresholds))

    @cached_property
    def withheld(self) -> bool:
        """A masked policy would decide otherwise than the one that was measured."""
        document = self.found.now.policy.document()
        document.pop("evidence", None)
        return for_output(text := document.as_string()) != text

    @property
    def rows(self) -> list[str | None]:
        """The gate of each row in the table of limits."""
        rows = (self._id(row) if self._values(row.policy) else None for row in self.found.frontier)
        return ["now", *rows] if self.found.frontier else []

    def gates(self) -> Iterator[dict[str, Any]]:
        """The first is the one that others are compared with."""
        found, tuned = self.found, self.tuned
        today = found.now.policy
        if found.check and (changes := found.check.study.changes):
            old = changes.old.policy
            only_moved = found.sides[0].id == "before" and _decides_alike(old, today)
            gate = self._gate("before", "Before", "before the change", old if only_moved else None)
            yield gate | {"said": "These are the thresholds before the change."}
        tone, _, claim, _ = standing(found, tuned)
        phrase, within = "after the change" if found.check else "today", tone == "good"
        covers = "which is within the limit" if within else "and no more is proven"
        yield self._gate("now", found.now.name, phrase, today) | {
            "said": claim,
            "covers": f"No looser than the gate {phrase}, {covers}.",
            "tone": tone if tone in ("good", "bad") else "warn",
            "guarantee": f"{exact(found.limit)} guarantee" if within else None,
            "rank": found.limit if within else 2,
            "policy": self._taken("the policy as it is", "unchanged.toml", today.text, []),
        }
        suggested = [tuned] if found.sides[-1].searched else []
        for row in {self._id(row): row for row in [*suggested, *found.frontier]}.values():
            if self._values(row.policy):
                yield self._tuned(row, today_over=tone == "bad")

    def own(self) -> dict[str, Any]:
        """The policy for thresholds that the reader moved: its text, with a slider for each."""
        document, edits = self.policy.document(), self._edits(self.policy)
        document.pop("evidence", None)
        if kept := _without_claims(self.found.now.policy):
            document["evidence"] = kept
            edits.append("`[evidence]` no longer claims anything.")
        for index, name in enumerate(self.policy.thresholds):
            set_threshold(document, name, tomlkit.string(f"{_SLOT}{index}", escape=False))
        taken = self._taken("your own thresholds", "edited.toml", tomlkit.dumps(document), edits)
        pieces = re.split(rf'"{_SLOT}(\d+)"', taken.pop("text"))
        return taken | {"parts": [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)]}

    def _id(self, row: Tuning) -> str:
        if row is self.tuned and self.found.sides[-1].searched:
            return "suggested"
        return f"row-{[each is row for each in self.found.frontier].index(True)}"

    def _gate(self, id: str, name: str, phrase: str, policy: Policy | None) -> dict[str, Any]:
        values = policy and self._values(policy)
        gate: dict[str, Any] = {"id": id, "name": name, "phrase": phrase, "values": values}
        for side in self.found.sides:
            if side.id == id:
                gate["mistakes"] = _mistake_counts(side)
        return gate

    def _tuned(self, row: Tuning, *, today_over: bool) -> dict[str, Any]:
        found, id, limit = self.found, self._id(row), row.basis.overall.limit
        if id == "suggested":
            gate = self._gate(id, column_name(found, found.sides[-1]), "the suggestion", row.policy)
            title, file = "the suggested policy", "tuned.toml"
        else:
            gate = self._gate(id, exact(limit), f"the gate for {exact(limit)}", row.policy)
            title, file = f"the policy for {exact(limit)}", f"tuned-{100 * limit:g}.toml"
        edits = [*self._edits(row.policy), "`[evidence]` records the tuning."]
        gate["policy"] = self._taken(title, file, row.policy.text, edits)
        gate["said"] = promise(found, row)
        if row.guarantee == "none":
            return gate
        covers = f"It is no looser than the gate proven at {exact(limit)}."
        tone = "good" if limit <= found.limit else "bad"
        if row.guarantee == "added":
            covers += " What is already allowed is unmeasured."
            tone = "bad" if today_over or limit > found.limit else "warn"
        guarantee = f"{exact(limit)} guarantee"
        return gate | {"covers": covers, "tone": tone, "guarantee": guarantee, "rank": limit}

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


def _without_claims(policy: Policy) -> dict[str, Any]:
    """What a later tuning must still know: the labels and the limits that were used up."""
    if not policy.evidence:
        return {}
    kept = {key: policy.evidence[key] for key in ("labels",) if key in policy.evidence}
    spent = {"spent": evidence.spent(policy), "spent_by_tag": evidence.spent_tags(policy)}
    reason = "The thresholds were moved by hand after tuning, so nothing is proven."
    return {"guarantee": "none", "reason": reason, **kept, **spent}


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
