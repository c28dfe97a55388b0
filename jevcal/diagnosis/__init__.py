"""What `jevcal mistakes` finds. `patterns.find_mistakes` is the way in.

- `shell`: what a command is called.
- `explanation`: why a case was decided so, for every command that says it.
- `unread`: answers that no rule reads.
- `allow_rules`: rules for commands that people always approve.

A package named `mistakes` would hide the function `jevcal.mistakes`.
"""
