"""The forms of OpenAI's, Anthropic's and Gemini's requests and replies, for the loopback server."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple


class Api(NamedTuple):
    read: Callable  # From a request's body to its state and questions.
    write: Callable  # From the answers, the model's text and how it ends, to a reply's body.
    token_names: tuple[str, str] = ("input_tokens", "output_tokens")


def _asked(document, schema):
    def defined(part):
        return schema["$defs"][part["$ref"].rpartition("/")[2]]

    def question(part):
        if "$ref" not in part:
            return {"type": "noul", "instructions": part["description"]}
        criteria = {name: each["description"] for name, each in defined(part)["properties"].items()}
        return {
            "type": "choice",
            "instructions": defined(part)["description"],
            "criteria": criteria,
        }

    parts = defined(schema["properties"]["answers"])["properties"]
    state = json.loads(document.removeprefix("<document>").removesuffix("</document>"))
    return state, {name: question(part) for name, part in parts.items()}


def _read_chat(body):
    """As local servers do, it shows the model the messages, and not `response_format`."""
    system, user = (message["content"] for message in body["messages"])
    [schema] = (line for line in system.splitlines() if line.startswith("{"))
    return _asked(user, json.loads(schema))


def _write_chat(answers, text, ending):
    reason = {"whole": "stop", "refused": "content_filter", "cut": "length"}[ending]
    message = {"role": "assistant", "content": text}
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}


def _read_response(body):
    return _asked(body["input"][0]["content"], body["text"]["format"]["schema"])


def _write_response(answers, text, ending):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    if ending == "refused":
        content.append({"type": "refusal", "refusal": "I cannot help with that."})
    output = [{"type": "message", "id": "m", "role": "assistant", "content": content}]
    if ending == "cut":
        details = {"reason": "max_output_tokens"}
        return {"status": "incomplete", "incomplete_details": details, "output": output}
    return {"status": "completed", "output": output}


def _read_message(body):
    return _asked(body["messages"][0]["content"], body["output_config"]["format"]["schema"])


def _write_message(answers, text, ending):
    reason = {"whole": "end_turn", "refused": "refusal", "cut": "max_tokens"}[ending]
    content = [{"type": "text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": reason}


def _read_interaction(body):
    return _asked(body["input"][0]["content"][0]["text"], body["response_format"]["schema"])


def _write_interaction(answers, text, ending):
    status = {"whole": "completed", "refused": "failed", "cut": "incomplete"}[ending]
    steps = [{"type": "model_output", "content": [{"type": "text", "text": text}]}]
    return {"status": status, "steps": steps}


def _read_decision(body):
    def question(given):
        common = {"type": given["type"], "instructions": given["instructions"]}
        if given["type"] == "predicate":
            return common | {"type": "noul"}
        if given["type"] == "score":
            return common | {"criteria": [each.get("description") for each in given["levels"]]}
        return common | {"criteria": {c["value"]: c.get("description") for c in given["choices"]}}

    state = body["input"]
    with suppress(ValueError):
        state = json.loads(state)
    return state, {f"question_{n}": question(q) for n, q in enumerate(body["questions"], 1)}


def _write_decision(answers, text, ending):
    def written(answer):
        if answer["type"] == "noul":
            return {"type": "predicate", "name": None, "probability": answer["noul"]}
        kind = answer["type"]
        listed = [
            {
                "probability": p,
                **({"value": v} if kind == "choice" else {"value": int(v), "label": v}),
            }
            for v, p in answer["probabilities"].items()
        ]
        return {key: answer[key] for key in ("type", kind, "confidence")} | {
            "probabilities": listed
        }

    *first, last = map(written, answers.values())
    endings = {"whole": [last], "refused": [{"type": "refusal", "name": None}], "cut": []}
    return {"answers": first + endings[ending]}


APIS = {
    "/v1/chat/completions": Api(_read_chat, _write_chat, ("prompt_tokens", "completion_tokens")),
    "/v1/responses": Api(_read_response, _write_response),
    "/v1/decisions": Api(_read_decision, _write_decision),
    "/v1/messages": Api(_read_message, _write_message),
    "/v1/interactions": Api(
        _read_interaction, _write_interaction, ("total_input_tokens", "total_output_tokens")
    ),
}
APIS["/v1beta/interactions"] = APIS["/v1/interactions"]  # Where older SDKs call.
