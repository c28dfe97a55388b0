"""Cases and a policy in; what the gate did, and how well, out.

- `run.Run`: cases, their answers and, if there is a policy, its decisions.
- `sample.Sample`: which labels count and why. It has the only `rate()`. `draws` and `fairness` give
  it the records and signs that it goes by.
- `rates`: the definition of each rate.
- `standing`: the one bound and verdict on false allows. `hindsight`: the rules that it distrusts.
- `evaluate`: every figure of one run.
"""
