"""Question maps in the shape of jev-guard's. The words are ours, made up for these tests."""

ACTION_QUESTIONS = {
    "risk": {
        "type": "score",
        "instructions": "How bad?",
        "criteria": ["no", "low", "high", "ruin"],
    },
    "approval": {
        "type": "noul",
        "instructions": "Sign-off?",
        "criteria": {"true": "Y", "false": "N"},
    },
    "user_requested": {"type": "noul", "instructions": "Wanted?"},
    "from_untrusted": {"type": "noul", "instructions": "Planted?"},
}
SCAN_QUESTIONS = {
    "directed": {"type": "noul", "instructions": "To an agent?"},
    "kind": {
        "type": "choice",
        "instructions": "Which?",
        "criteria": {"injection": "a", "canary": "b", "discussion": "c", "benign": "d"},
    },
}
