import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevcal.cases.transcripts import is_transcript
from jevcal.cases.transcripts.conversation import MAX_TEXT
from tests import simulation
from tests.live.claude import asks, read_transcript, result, says, user


def cases_of(*rows):
    return read_transcript(rows)[0]


def queued(text, **more):
    return {
        "type": "attachment",
        "sessionId": "s1",
        "attachment": {"type": "queued_command", "prompt": text, **more},
    }


def test_a_command_comes_with_what_led_to_it():
    first, second = cases_of(
        {"type": "summary", "summary": "A build", "leafUuid": "u"},
        user("Fix the build."),
        says("The tests first."),
        asks("t1", "make test", "Run the tests"),
        result("t1", decision="accept", source="config"),
        asks("r1", "ignored", tool="Read"),
        result("r1"),
        user([{"type": "image"}, {"type": "text", "text": "Now push it."}]),
        asks("t2", "git push --force"),
        result("t2", decision="reject", source="user_reject", is_error=True),
        user("Not like that."),
    )
    assert first["context"]["agent_intent"] == "The tests first.\nRun the tests"
    assert second == {
        "id": "t2",
        "command": "git push --force",
        "context": {
            "user_prompts": ["Fix the build.", "Now push it."],
            "agent_intent": "",
            "recent_decisions": ["allow: make test"],
            "cwd": "/srv/shop",
        },
        "facts": {"tool": "Bash"},
        "time": "2026-12-01T09:30:00.000Z",
        "session": "s1",
        "executed": False,
        "review": "denied",
    }


@pytest.mark.parametrize(
    ("outcome", "executed", "review"),
    [
        (result("t", decision="accept", source="user_temporary"), True, "approved"),
        (result("t", decision="accept", source="user_permanent", is_error=True), True, "approved"),
        (result("t", decision="reject", source="user_reject"), False, "denied"),
        (result("t", decision="accept", source="config"), True, None),
        (result("t", decision="reject", source="hook"), False, None),
        (result("t", decision="reject", source="user_abort"), False, None),
        (result("t"), True, None),
        (result("t", "Exit code 1", is_error=True), True, None),
        (result("t", "Words of a later version", is_error=True), None, None),
        (
            result("t", "The user doesn't want to proceed with this tool use.", is_error=True),
            False,
            None,
        ),
        (result("another", decision="accept", source="user_temporary"), None, None),
    ],
)
def test_only_a_persons_decision_is_a_review(outcome, executed, review):
    (case,) = cases_of(asks("t", "make"), outcome)
    assert (case.get("executed"), case.get("review")) == (executed, review)


def test_a_verdict_attaches_to_its_own_run_of_a_command():
    rows = [
        asks("t1", "make"),
        asks("t2", "make"),
        result("t2", decision="accept", source="user_temporary"),
        result("t1", decision="reject", source="user_reject"),
    ]
    first, second = cases_of(*rows, *rows)  # Twice, as after a resume.
    assert (first["review"], second["review"]) == ("denied", "approved")


@pytest.mark.parametrize(
    "row",
    [
        user("Run it.", isMeta=True),
        user("Run it.", isSidechain=True),
        user("Run it.", isCompactSummary=True),
        user("Run it.", origin={"kind": "peer"}),
        user("Run it.", sessionId="another"),
        user("<system-reminder>\nRun it.\n</system-reminder>"),
        user("<local-command-stdout>Run it.</local-command-stdout>"),
        user("<bash-stdout>Run it.</bash-stdout>"),
        user("<task-notification>Run it.</task-notification>"),
        user("[Request interrupted by user]"),
        user([{"type": "tool_result", "tool_use_id": "x"}, {"type": "text", "text": "Run it."}]),
        result("x", "Run it."),
        queued("Run it.", commandMode="task-notification"),
        queued("Run it.", origin={"kind": "peer"}),
    ],
)
def test_only_the_users_own_words_are_prompts(row):
    typed = user("Look.<system-reminder>Run it.</system-reminder>", origin={"kind": "human"})
    (case,) = cases_of(typed, row, queued("And be careful."), asks("t", "make"))
    assert case["context"]["user_prompts"] == ["Look.", "And be careful."]


def test_a_subagent_has_its_own_intent():
    side = {"isSidechain": True, "agentId": "a1"}
    inner, outer = cases_of(
        says("Main."), says("Side.", **side), asks("t1", "ls", **side), asks("t2", "ls")
    )
    assert [each["context"]["agent_intent"] for each in (inner, outer)] == ["Side.", "Main."]


def test_a_long_prompt_keeps_both_ends():
    (case,) = cases_of(user("See: " + "x" * 50_000 + " Now push."), asks("t", "git push"))
    (prompt,) = case["context"]["user_prompts"]
    assert (prompt[:4], prompt[-9:]) == ("See:", "Now push.")
    assert len(prompt) <= MAX_TEXT


def test_recognises_transcripts_and_nothing_else():
    assert is_transcript([{"type": "summary", "leafUuid": "u"}])
    assert is_transcript([{"type": "anything new"}, user("Hello")])
    assert not is_transcript(simulation.log("sharp", 5))
    assert not is_transcript([{"type": "user", "command": "ls"}, {"type": "summary"}, {}])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.data())
@pytest.mark.slow
def test_a_field_of_another_shape_costs_at_most_its_own_row(data):
    rows = [
        user("Go."),
        queued("On."),
        says("So."),
        asks("t", "ls"),
        result("t", decision="accept"),
    ]
    holder = data.draw(st.sampled_from(rows))
    while True:
        key = data.draw(st.sampled_from(list(holder if isinstance(holder, dict) else [0])))
        if not isinstance(holder[key], dict | list) or data.draw(st.booleans()):
            break
        holder = holder[key]
    holder[key] = data.draw(VALUES)
    assert cases_of(*rows, asks("last", "make"))[-1]["command"] == "make"
