"""One thin module per command. Heavy imports happen inside the command that needs them.

- `app`: the list of commands. `options`: the flags that they share.
- `sources` opens what a user has `Given`, and `output` prints.
"""
