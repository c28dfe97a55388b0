"""One page to decide from. `contents.write` makes it of `findings`.

- `findings` holds the results of evaluate, tune and check, and `examples` the text of cases.
- `verdict`, `gate_sections`, `model_sections` and `history` arrange `present`'s blocks.
- `choices`, `whatif` and `program` pack the gates, cases and policy for the script in `assets`.
- `page` renders it all, with the figures of `jevcal.plots`.
"""
