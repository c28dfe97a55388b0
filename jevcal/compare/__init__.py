"""One run against another, or against limits.

- `check`: the requirements that a gate must meet, held against a `study` of it and its baseline.
- `changes`, `answers`: how the decisions, and the model's answers, differ from the baseline's.
- `explain`: single cases spelt out, with how noise could change them.
- `side_by_side`: several runs of the same cases, ranked once each is tuned to one limit.
- `drift`, with the tests in `shifts`: two logs of different traffic, without labels.
"""
