// jevcal's gate for OpenCode. Copy it to ~/.config/opencode/plugins/jevcal.js; edit the next line.
const HOOK = "jevcal hook --policy ~/gate.toml --log ~/gate/decisions.jsonl";

import { exec } from "node:child_process";
import { homedir } from "node:os";
import path from "node:path";

const SHADOW = HOOK.includes(" --shadow");
const DATA = process.env.XDG_DATA_HOME || path.join(homedir(), ".local/share");
const SESSIONS = path.resolve(DATA, "opencode", process.env.OPENCODE_DB || "opencode.db");

// Anything but a readable answer is a denial.
function hook(name, session, more) {
  const event = {
    jevcal_plugin: "opencode",
    hook_event_name: name,
    session_id: session,
    transcript_path: SESSIONS,
    ...more,
  };
  return new Promise((resolve) => {
    const child = exec(HOOK, { timeout: 60_000 }, (error, out, err) => {
      try {
        resolve(JSON.parse(out));
      } catch {
        resolve({ decision: "deny", reason: `jevcal gave no answer. ${err}` });
      }
    });
    child.stdin.on("error", () => {}).end(JSON.stringify(event));
  });
}

// A throw stops the command.
async function gate({ tool, sessionID, id, input }, cwd, ask) {
  if (!["shell", "bash"].includes(tool)) return;
  const call = { tool_name: tool, tool_input: input, tool_use_id: id, cwd, can_ask: Boolean(ask) };
  const { decision, reason } = await hook("PreToolUse", sessionID, call);
  if (SHADOW || decision === "allow") return;
  if (decision !== "ask") throw new Error(reason);
  await ask(reason);
}

export default {
  id: "jevcal",
  async setup(ctx) {
    if (!ctx.tool) return; // Version 1 calls this too.
    await ctx.tool.hook("execute.before", (call) =>
      gate(call, ctx.location.directory, (reason) =>
        ctx.permission.assert({
          sessionID: call.sessionID,
          action: "shell",
          resources: [call.input.command],
          metadata: { jevcal: reason },
          source: { type: "tool", messageID: call.messageID, id: call.id },
        }),
      ),
    );
    await ctx.permission.hook("evaluate", (request) => {
      if (!request.metadata?.jevcal || request.effect === "deny") return;
      Object.assign(request, { effect: "ask", message: request.metadata.jevcal });
    });
    (async () => {
      for await (const { type, data } of ctx.event.subscribe()) {
        if (/^session\.execution\.(?!started)/.test(type)) await hook("Stop", data.sessionID);
      }
    })().catch(() => {});
  },
  // Version 1, whose plug-ins cannot ask.
  server: async ({ directory }) => ({
    "tool.execute.before": (call, { args }) =>
      gate({ ...call, id: call.callID, input: args }, directory),
    event: async ({ event }) => {
      if (event.type === "session.idle") await hook("Stop", event.properties.sessionID);
    },
  }),
};
