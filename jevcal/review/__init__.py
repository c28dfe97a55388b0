"""Getting labels.

- `planning`: how many labels a limit takes, and what a budget will prove.
- `drawing`: which cases to label. `judging`: a second model's hints for that.
- `session`: a stored run under review. `terminal` and `sheets` are the two ways to label it.
- `conflicts`: labels that cannot both be right.
"""
