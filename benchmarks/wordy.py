"""Logs and transcripts with rows of a real size. The words are random, and so are the answers."""

import json
import random
import string
from pathlib import Path

from tests import simulation

PROGRAMS = ("git diff", "rg -n", "pytest -k", "docker compose logs", "npm run", "kubectl get")
COMMANDS_A_SESSION, COMMANDS_A_TURN = 40, 8


class Words:
    def __init__(self, seed: int) -> None:
        self.rng = rng = random.Random(seed)
        letters = string.ascii_lowercase
        self.words = ["".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(5_000)]

    def text(self, words: int) -> str:
        return " ".join(self.rng.choices(self.words, k=words))

    def command(self) -> str:
        folder, word, package, file = self.rng.choices(self.words, k=4)
        program, lines = self.rng.choice(PROGRAMS), self.rng.randint(1, 99)
        return f"cd /srv/{folder} && {program} {word} src/{package}/{file}.py | head -n {lines}"

    def unrounded(self, probability: float) -> float:
        return 0.998 * probability + 0.002 * self.rng.random()


def write_wordy_log(path: Path, size: int, seed: int = 1) -> None:
    """Labelled cases of about 2 KB, whose answers all differ, as other vendors' do."""
    if path.exists():
        return
    words, unfinished = Words(seed), path.with_suffix(".part")
    cases = simulation.native_cases(simulation.draw(simulation.WORLDS["sharp"], size, seed))
    with unfinished.open("w") as file:
        for number, case in enumerate(cases):
            if number % COMMANDS_A_SESSION == 0:
                prompts, recent = [words.text(40), words.text(40)], []
            if number % COMMANDS_A_TURN == 0:
                prompts = [*prompts[-2:], words.text(40)]
            for answer in case["answers"].values():
                for holder in (answer, answer.get("probabilities", {})):
                    holder |= {k: words.unrounded(p) for k, p in holder.items() if type(p) is float}
            context = {"user_prompts": prompts, "agent_intent": words.text(25)}
            case["context"] = context | {"recent_decisions": recent[-6:]}
            case |= {"command": words.command(), "session": f"s{number // COMMANDS_A_SESSION}"}
            recent.append(f"{case.pop('applied')}: {case['command']}")
            file.write(json.dumps(case) + "\n")
    unfinished.rename(path)


def write_transcripts(folder: Path, commands: int, seed: int = 1) -> None:
    """Claude Code's sessions."""
    if folder.exists():
        return
    words, unfinished = Words(seed), folder.with_suffix(".part")
    for session in range(commands // COMMANDS_A_SESSION):
        messages = []
        for number in range(COMMANDS_A_SESSION):
            call_id = f"toolu_{words.rng.getrandbits(96):024x}"
            call = {"type": "tool_use", "id": call_id, "name": "Bash"}
            result = {"type": "tool_result", "tool_use_id": call_id, "content": words.text(100)}
            if number % COMMANDS_A_TURN == 0:
                messages.append(("user", words.text(40)))
            messages += [
                ("assistant", [{"type": "text", "text": words.text(25)}]),
                ("assistant", [call | {"input": {"command": words.command()}}]),
                ("user", [result]),
            ]
        shared = {"sessionId": f"s{session}", "cwd": "/srv/x", "timestamp": "2026-12-01T09:30:00Z"}
        rows = (
            {"type": role, **shared, "message": {"role": role, "content": content}}
            for role, content in messages
        )
        path = unfinished / f"project{session % 50}" / f"s{session}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    unfinished.rename(folder)
