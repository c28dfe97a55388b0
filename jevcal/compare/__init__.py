"""One run against another, or against limits.

- `check`: the `findings` on a `study` of a gate and its baseline: its `limits`, the evidence that
  it needs, and whether it is `tuned`.
- `loosening`: the edits that could free a command. `noticing`: whether any case tests them.
- `freed`: the commands that a change frees, and the bound from a draw of them.
- `changes`, `answers`: how the decisions, and the model's answers, differ from the baseline's.
- `explain`: single cases spelt out, with how noise could change them.
- `side_by_side`: several runs of the same cases, ranked once each is tuned to one limit.
- `drift`, with the tests in `shifts`: two logs of different traffic, without labels.
"""
