"""A scriptable model server on 127.0.0.1, for driving the real SDKs. No model is behind it.

    from tests.loopback import Response, server  # the fixture sets the SDKs' variables

    server.answers = {"from_untrusted": 0.9, "decision": choice(block=0.1, ask=0.1, allow=0.8)}
    server.fail(429, times=2, headers={"Retry-After": "0"})
    server.script = lambda request: FIREWALL if "/etc/passwd" in request.text else None

It speaks System One, and the APIs of OpenAI, Anthropic and Gemini. Those carry no ids, so their
questions are called question_1, question_2 and so on.

A question with no scripted answer gets one from a hash of the request, so it is the same each time.
"""

import contextlib
import hashlib
import json
import random
import socket
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import pytest

from tests.other_apis import APIS

KEY = "loopback-test-key"
SYSTEM_ONE = "/v1/systemone"
WRITTEN_TOKENS = 20


@dataclass(frozen=True)
class Request:
    number: int  # From 0, in order of arrival.
    path: str
    headers: dict[str, str]  # Names in lower case.
    text: str
    state: Any
    model: str
    questions: Any  # In System One's form, whatever the API.


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: Any = None  # Text is sent as HTML, and anything else as JSON.
    headers: dict[str, str] = field(default_factory=dict)


DROP = Response(0)  # Close the connection without a word.
HANG = Response(-1)  # Say nothing until the server stops.
BAD_KEY = Response(401, {"error": {"message": "Invalid API key"}})
FIREWALL = Response(403, "<html><body>Request blocked</body></html>")
TOO_LONG = Response(400, {"error": {"code": "max_tokens_exceeded", "message": "Too many tokens"}})


def noul(yes):
    return {"type": "noul", "noul": yes}


def choice(**probabilities):
    best = max(probabilities, key=probabilities.get)
    even = 1 / len(probabilities)
    return {
        "type": "choice",
        "choice": best,
        "confidence": round((probabilities[best] - even) / (1 - even), 2) if even < 1 else 1.0,
        "probabilities": probabilities,
    }


def score(*probabilities):
    levels = range(len(probabilities))
    mode = probabilities.index(max(probabilities))
    spread = sum(abs(level - levels[-1] / 2) for level in levels) / len(levels) or 1
    distance = sum(p * abs(level - mode) for level, p in enumerate(probabilities))
    return {
        "type": "score",
        "score": round(sum(level * p for level, p in enumerate(probabilities)), 2),
        "confidence": round(max(0.0, 1 - distance / spread), 2),
        "legend": {str(level): f"level {level}" for level in levels},
        "probabilities": {str(level): p for level, p in enumerate(probabilities)},
    }


def _hashed_answer(state, question, salt):
    rng = random.Random(hashlib.sha256(json.dumps([state, question, salt]).encode()).digest())
    if question["type"] == "noul":
        return noul(round(rng.random() ** 3, 2))
    cuts = sorted(rng.randint(0, 100) for _ in range(len(question["criteria"]) - 1))
    shares = [(high - low) / 100 for low, high in zip([0, *cuts], [*cuts, 100], strict=True)]
    if question["type"] == "score":
        return score(*shares)
    return choice(**dict(zip(question["criteria"], shares, strict=True)))


class Loopback:
    def __init__(self, *, latency=0.0):
        self.latency = latency
        self.requests = []
        # Question id: answer, or a function from the Request to such a map. A number is a Noul.
        self.answers = {}
        self.script = lambda request: None  # A Response, or None for the usual reply.
        self.aliases = {"jev-latest": "jev-1.14.0"}
        self.input_tokens = 500  # None leaves the count out.
        self.thinking_tokens = 0  # These show only in the total.
        self.text = lambda request, usual: usual  # What a language model writes.
        self.noisy = False  # Whether the same request gets another answer each time.
        self.most_at_once = 0
        self._at_once = 0
        self._queued = deque()
        self._connections = []
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.loopback = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.env = {"TYPESAFE_BASE_URL": self.url, "TYPESAFE_API_KEY": KEY}
        self.env |= {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": KEY}
        self.env |= {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}
        self.env |= {"GOOGLE_GEMINI_BASE_URL": self.url, "GEMINI_API_KEY": KEY}

    def fail(self, response, *, times=1, body=None, headers=None):
        """Give the next requests this Response or status."""
        if isinstance(response, int):
            response = Response(response, body or {"error": "scripted failure"}, headers or {})
        self._queued.extend([response] * times)

    def reply(self, request, **changes):
        """The usual reply, with any of `model`, `answers` and `usage` replaced."""
        given = self.answers(request) if callable(self.answers) else self.answers
        salt = request.number if self.noisy else None
        answers = {
            name: given[name] if name in given else _hashed_answer(request.state, question, salt)
            for name, question in request.questions.items()
        }
        tokens = {"input_tokens": self.input_tokens, "output_tokens": 0}
        body = {
            "model": self.aliases.get(request.model, request.model),
            "answers": {
                k: noul(a) if isinstance(a, int | float) else a for k, a in answers.items()
            },
            "usage": {} if self.input_tokens is None else tokens,
        }
        return Response(200, body | changes)

    def usual(self, request, ending="whole", **changes):
        """The usual reply in the request's own API. It may end as "refused" or "cut"."""
        if request.path == SYSTEM_ONE:
            return self.reply(request, **changes)
        body = self.reply(request).body
        stated = {
            name: a.get("probabilities", a.get("noul")) for name, a in body["answers"].items()
        }
        text = self.text(request, json.dumps({"answers": stated}))
        api = APIS[request.path]
        tokens = dict(zip(api.token_names, (self.input_tokens, WRITTEN_TOKENS), strict=True))
        if request.path == "/v1/messages":  # Anthropic gives no total.
            tokens["output_tokens"] += self.thinking_tokens
        else:
            tokens["total_tokens"] = self.input_tokens + WRITTEN_TOKENS + self.thinking_tokens
        common = {"id": "reply", "model": body["model"], "usage": tokens}
        return Response(200, common | api.write(body["answers"], text, ending) | changes)

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """From now on, connections are refused."""
        self._stopping.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _respond(self, path, headers, text):
        body = json.loads(text)
        if path in APIS:
            state, questions = APIS[path].read(body)
        else:
            state, questions = body.get("state"), body.get("questions")
        parts = (state, body["model"], questions)
        with self._lock:
            request = Request(len(self.requests), path, headers, text, *parts)
            self.requests.append(request)
            queued = self._queued.popleft() if self._queued else None
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            self._stopping.wait(self.latency)
            if path not in (SYSTEM_ONE, *APIS):
                return Response(404, {"detail": "Not Found"})
            response = queued or self.script(request) or self.usual(request)
            if response is HANG:
                self._stopping.wait()
            return response
        finally:
            with self._lock:
                self._at_once -= 1


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.loopback._connections.append(self.connection)
        with contextlib.suppress(ConnectionError):  # Tests kill clients on purpose.
            super().handle()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        data = self.rfile.read(length)
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = DROP
        if len(data) == length:
            response = self.server.loopback._respond(self.path, headers, data.decode())
        if response.status <= 0:
            self.close_connection = True
            return
        is_html = isinstance(response.body, str)
        content = (response.body if is_html else json.dumps(response.body)).encode()
        self.send_response(response.status)
        self.send_header("Content-Type", "text/html" if is_html else "application/json")
        self.send_header("Content-Length", str(len(content)))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with Loopback() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running
