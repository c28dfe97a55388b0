"""Choosing thresholds, with a guarantee on false allows.

- `tune.tune_run` does the job, and `result.Tuning` holds its facts.
- By a limit: `basis` has the labels that count. `search` goes from arrays to thresholds, by
  `peeling` (the guarantee), a `chooser` (the path) and `settling` (what is left free).
- By stops: `tightening` follows a `risk` that hints teach, and `gain` is what labels prove of it.
- Both move over `directions`, `ladders` and a `region`, and count stops on `traffic`.
- `sweeps`: a gate at every value of one threshold. `bands`: asking in place of blocking more.
"""
