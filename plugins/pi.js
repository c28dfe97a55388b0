// jevcal's gate for pi. Copy this to ~/.pi/agent/extensions/jevcal.js, and edit the next line.
const HOOK = "jevcal hook --policy ~/gate.toml --log ~/gate/decisions.jsonl";

import { exec } from "node:child_process";

const SHELLS = ["bash", "powershell"];
const SHADOW = HOOK.includes(" --shadow");

// Anything but a readable answer is a denial.
function hook(name, ctx, call, more) {
  const event = {
    jevcal_plugin: "pi",
    hook_event_name: name,
    session_id: ctx.sessionManager.getSessionId(),
    transcript_path: ctx.sessionManager.getSessionFile(),
    cwd: ctx.cwd,
    can_ask: ctx.hasUI,
    tool_name: call.toolName,
    tool_input: call.input,
    tool_use_id: call.toolCallId,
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

export default function (pi) {
  pi.on("tool_call", async (call, ctx) => {
    if (!SHELLS.includes(call.toolName)) return;
    const { decision, reason } = await hook("PreToolUse", ctx, call);
    if (SHADOW || decision === "allow") return;
    if (decision !== "ask") return { block: true, reason };
    const answer = await ctx.ui.select(`${reason}\n\n${call.input.command}`, ["Refuse", "Run"]);
    if (answer) await hook("PermissionAnswered", ctx, call, { approved: answer === "Run" });
    if (answer === "Run") return;
    return { block: true, reason: answer ? "jevcal: the user refused this command." : reason };
  });
  pi.on("tool_result", async (call, ctx) => {
    if (SHELLS.includes(call.toolName)) await hook("PostToolUse", ctx, call);
  });
}
