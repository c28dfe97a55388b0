"""Getting labels.

- `planning`: how many labels a limit takes, and what a budget will buy.
- `drawing`, `screening`: which cases to label, with or without a judge.
- `session`: a stored run under review. `terminal` and `sheets` are the two ways to label it.
- `conflicts`: labels that cannot both be right.
"""
