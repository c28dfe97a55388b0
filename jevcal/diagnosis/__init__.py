"""What `jevcal mistakes` finds. `patterns.find_mistakes` is the way in.

- `explanation`: why a case was decided so, for every command that says it.
- `shell`: the programs that a command runs, and what it is called.
- `misses`: whether a threshold, a rule on the text or an unread answer could stop a miss.
- `stop_rules`: the search for such rules, among `families` narrowed by `marks`.
- `allow_rules`: rules for commands that people always approve.
- `placing`: where either kind goes in a policy.

A package named `mistakes` would hide the function `jevcal.mistakes`.
"""
