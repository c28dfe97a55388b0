"""The plug-ins under Node, with the real hook, in hosts shaped like pi's and OpenCode's."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.conftest import ASKS, BLOCKS, SAFE, lines

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("node"), reason="needs node")]

PLUGINS = Path(__file__).parents[2] / "plugins"
HOOK = f"{shlex.quote(sys.executable)} -m jevcal hook -p command-gate --log decisions.jsonl"
# Each defines `runs(command)`. The person approves "approved" alone.
PI = """
const on = {};
plugin({ on: (name, handler) => (on[name] = handler) });
const sessionManager = { getSessionId: () => "s1", getSessionFile: () => undefined };
const runs = async (command) => {
  const ui = { select: async () => (command === "approved" ? "Run" : "Refuse") };
  const call = { toolName: "bash", toolCallId: command, input: { command } };
  return !(await on.tool_call(call, { sessionManager, ui, hasUI: true, cwd: "/srv/shop" }))?.block;
};
"""
OPENCODE = """
const on = {}, hook = async (name, handler) => (on[name] = handler);
const assert = async (asked) => {
  const request = { ...asked, effect: "allow" };
  await on.evaluate(request);
  if (request.effect === "ask" && request.resources[0] !== "approved") throw new Error("declined");
};
await plugin.setup({
  location: { directory: "/srv/shop" },
  tool: { hook },
  permission: { hook, assert },
  event: { subscribe: () => [] },
});
const runs = (command) =>
  on["execute.before"]({ tool: "shell", sessionID: "s1", id: command, input: { command } })
    .then(() => true, () => false);
"""
OPENCODE_1 = """
await plugin.setup({});
const before = (await plugin.server({ directory: "/srv/shop" }))["tool.execute.before"];
const runs = (command) =>
  before({ tool: "bash", sessionID: "s1", callID: command }, { args: { command } })
    .then(() => true, () => false);
"""
HOSTS = {"pi": PI, "opencode": OPENCODE, "opencode 1": OPENCODE_1}
each_host = pytest.mark.parametrize("host", HOSTS)


def ran(host, hook, *commands):
    source = (PLUGINS / f"{host.split()[0]}.js").read_text()
    edited = re.sub(r"const HOOK = .*", lambda _: f"const HOOK = {json.dumps(hook)};", source)
    Path("plugin.mjs").write_text(edited)
    Path("host.mjs").write_text(
        f'import plugin from "./plugin.mjs";{HOSTS[host]}'
        "for (const each of process.argv.slice(2)) if (await runs(each)) console.log(each);"
    )
    done = subprocess.run(["node", "host.mjs", *commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@each_host
def test_only_what_is_allowed_or_approved_runs(server, host):
    answers = {"allowed": SAFE, "blocked": BLOCKS, "approved": ASKS, "refused": ASKS}
    server.answers = lambda request: answers[request.state["command"]]
    can_ask = host != "opencode 1"
    assert ran(host, HOOK, *answers) == (["allowed", "approved"] if can_ask else ["allowed"])
    cases = [line for line in lines() if "command" in line]
    assert [(case["id"], case["context"]["cwd"]) for case in cases] == [
        (command, "/srv/shop") for command in answers
    ]
    if host == "pi":
        reviews = {line["id"]: line["review"] for line in lines() if "review" in line}
        assert reviews == {"approved": "approved", "refused": "denied"}


@each_host
@pytest.mark.parametrize("hook", ["./missing", "true", "echo {}", "kill -9 $$"])
def test_without_an_answer_nothing_runs_but_in_shadow(host, hook):
    assert ran(host, hook, "approved") == []
    assert ran(host, f"{hook} # --shadow", "refused") == ["refused"]
