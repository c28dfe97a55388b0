"""Which agent sent a hook event, what it means, and how that agent must be answered.

This uses the standard library alone, as a broken installation must be answered in kind too.
"""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

HookReply = dict[str, Any]
Stage = Literal["before", "after", "between", "unknown"]


class Dialect(NamedTuple):
    name: str
    # Event names, separated by spaces: before a tool runs, after it, and with no tool in sight.
    before: str
    after: str
    between: str
    asks_on: str  # The events on which "ask" is sure to hold the command.
    shell_tools: tuple[str, ...]
    verdict: Callable[[str, str, str], HookReply]  # From the event's name, the word and the reason.
    warning: Callable[[str, str, str], HookReply]  # From the name, and words for user and agent.
    # "opt-in": only under --auto-allow, as it skips the agent's own prompt.
    says_allow: Literal["never", "opt-in", "always"] = "opt-in"
    denies_faults: bool = False  # Answer a fault with a denial, where exit 2 may not block.


def _nested_verdict(name: str, word: str, reason: str) -> HookReply:
    fields = {"permissionDecision": word, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": name, **fields}}


def _nested_warning(name: str, to_user: str, to_agent: str) -> HookReply:
    output = {"hookEventName": name, "additionalContext": to_agent}
    return {"systemMessage": to_user, "hookSpecificOutput": output}


CLAUDE = Dialect(
    "Claude Code",
    before="PreToolUse PreSkillShellCommand",
    after="PostToolUse PostToolUseFailure",
    between="""ConfigChange CwdChanged DirectoryAdded Elicitation ElicitationResult FileChanged
        InstructionsLoaded Interrupt MessageDisplay Notification PermissionDenied PermissionRequest
        PostCompact PostModelSwitch PostToolBatch PreCompact PreModelSwitch SessionEnd SessionStart
        Setup Stop StopFailure SubagentStart SubagentStop TaskCompleted TaskCreated TeammateIdle
        UserPromptExpansion UserPromptSubmit WorktreeCreate WorktreeRemove""",
    asks_on="PreToolUse",
    shell_tools=("Bash", "PowerShell", "Monitor"),
    verdict=_nested_verdict,
    warning=_nested_warning,
)
# Codex takes "ask" and "allow" for a failed hook, and runs the command.
CODEX = CLAUDE._replace(name="Codex", asks_on="", says_allow="never")
GEMINI = Dialect(
    "Gemini CLI",
    before="BeforeTool",
    after="AfterTool",
    between="BeforeAgent AfterAgent BeforeModel AfterModel BeforeToolSelection PreCompress",
    asks_on="",  # It documents no "ask", and some versions run the command.
    shell_tools=("run_shell_command",),
    verdict=lambda _, word, reason: {"decision": word, "reason": reason},
    warning=_nested_warning,
    says_allow="never",
)
COPILOT = Dialect(
    "Copilot CLI",
    before="PreToolUse preToolUse",
    after="PostToolUse postToolUse PostToolUseFailure postToolUseFailure",
    between=f"{CLAUDE.between} ErrorOccurred unnamed",
    asks_on="PreToolUse preToolUse",
    shell_tools=("bash", "powershell", "Bash", "PowerShell"),
    # In both forms, since only a timestamp tells its events from Claude Code's.
    verdict=lambda name, word, reason: (
        {"permissionDecision": word, "permissionDecisionReason": reason}
        | _nested_verdict(name, word, reason)
    ),
    warning=lambda name, to_user, to_agent: (
        {"additionalContext": to_agent} | _nested_warning(name, to_user, to_agent)
    ),
    denies_faults=True,
)
CURSOR = Dialect(
    "Cursor",
    before="beforeShellExecution preToolUse beforeMCPExecution",
    after="afterShellExecution postToolUse postToolUseFailure afterMCPExecution",
    between="""afterAgentResponse afterAgentThought afterFileEdit beforeSubmitPrompt preCompact
        sessionEnd sessionStart stop subagentStop workspaceOpen""",
    asks_on="",  # In some of its modes "ask" runs the command, and no event names the mode.
    shell_tools=("Shell",),
    verdict=lambda _, word, reason: (
        {"permission": word, "user_message": reason, "agent_message": reason}
    ),
    warning=lambda _, __, to_agent: {"additional_context": to_agent},
    says_allow="always",  # Under `failClosed`, silence blocks.
    denies_faults=True,
)
# What plugins/ sends from inside pi and OpenCode. They take anything but an answer for a denial.
PLUGIN = GEMINI._replace(
    name="the agent",
    before="PreToolUse",
    after="PostToolUse",
    between="PermissionAnswered Stop",
    asks_on="PreToolUse",
    shell_tools=("bash", "powershell", "shell"),
    says_allow="always",
    denies_faults=True,
)

_FOLDER_KEYS = ("dir_path", "workdir", "working_directory", "cwd")
_TOOL_KEYS = ("tool_input", "toolArgs", "command")
_RESULT_KEYS = (
    *("tool_response", "tool_result", "toolResult", "tool_output", "output", "result_json"),
    *("error", "error_message"),
)


class Event:
    """A hook's input, under the same names whoever sent it."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields = fields
        self.name = self.text("hook_event_name") or _copilot_name(fields)
        self.dialect = _dialect_of(self.name, fields)
        self.session = self.text("session_id", "sessionId", "conversation_id")
        self.call_id = self.text("tool_use_id") or ""
        self.tool = self.text("tool_name", "toolName")
        self.input = fields.get("tool_input", fields.get("toolArgs"))
        if self.name.endswith("ShellExecution"):
            self.tool, self.input = "Shell", {"command": fields.get("command")}
        elif isinstance(self.input, str) and self.dialect in (COPILOT, CURSOR):
            text, self.input = self.input, {"input": self.input}
            with suppress(ValueError, TypeError, RecursionError):
                self.input = {**json.loads(text)}

    @property
    def stage(self) -> Stage:
        if self.name in self.dialect.before.split():
            return "before"
        if self.name in self.dialect.after.split():
            return "after"
        has_tool = any(key in self.fields for key in _TOOL_KEYS)
        known = self.name in self.dialect.between.split()
        return "between" if known and (not has_tool or "Permission" in self.name) else "unknown"

    @property
    def cwd(self) -> str | None:
        """Where the command will run. The event's own `cwd` may be just the session's."""
        given = self.input if isinstance(self.input, dict) else {}
        for folder in map(given.get, _FOLDER_KEYS):
            if folder and isinstance(folder, str):
                return os.path.normpath(PurePath(self.text("cwd") or "", folder))
        return self.text("cwd")

    @property
    def result(self) -> list[Any]:
        """What the tool gave back."""
        found = {key: self.fields.get(key) for key in _RESULT_KEYS}
        for key in ("tool_output", "result_json"):  # Cursor gives these as JSON text.
            with suppress(ValueError, TypeError, RecursionError):
                found[key] = json.loads(self.text(key) or "")
        return list(found.values())

    @property
    def tool_ran(self) -> bool:
        # Other agents report a refusal as a failure too.
        return self.stage == "after" and (self.dialect is CLAUDE or "Failure" not in self.name)

    def text(self, *names: str) -> str | None:
        values = (self.fields.get(name) for name in names)
        return next((value for value in values if isinstance(value, str) and value), None)

    def verdict(self, role: str, reason: str) -> HookReply:
        can_ask = self.name in self.dialect.asks_on.split() and self.fields.get("can_ask", True)
        if role == "ask" and not can_ask:
            role = "block"
            reason += (
                f" A person must confirm it, which {self.dialect.name} cannot ensure here, so it"
                " is denied. Do not try another way: ask the user to run it."
            )
        return self.dialect.verdict(self.name, "deny" if role == "block" else role, reason)


def _dialect_of(name: str, fields: Mapping[str, Any]) -> Dialect:
    if "jevcal_plugin" in fields:
        return PLUGIN
    if "cursor_version" in fields or "conversation_id" in fields or name.endswith("Execution"):
        return CURSOR
    if name in f"{GEMINI.before} {GEMINI.after} {GEMINI.between}".split():
        return GEMINI
    if "turn_id" in fields:
        return CODEX
    if "timestamp" in fields or "toolName" in fields:
        return COPILOT
    return CURSOR if name[:1].islower() else CLAUDE


def _copilot_name(fields: Mapping[str, Any]) -> str:
    """In its own format Copilot CLI does not name the event."""
    if "toolName" in fields:
        if "toolResult" in fields:
            return "postToolUse"
        return "postToolUseFailure" if "error" in fields else "preToolUse"
    told_by = ("source", "reason", "prompt", "transcriptPath", "errorContext")
    is_copilot = "sessionId" in fields and "timestamp" in fields
    return "unnamed" if is_copilot and any(key in fields for key in told_by) else ""
