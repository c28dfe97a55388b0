"""The report's figures, for notebooks and for figures of your own.

Each function takes the result of `evaluate`, draws on `ax` (by default, that of a new pyplot
figure) and returns it. None changes Matplotlib's settings. Lines and marks differ in shape as well
as in colour, and names from cases or policies are never read as formulas.
"""

from jevcal.plots.answers import confidence, reliability
from jevcal.plots.gates import confusion, threshold, trade_off

__all__ = ["confidence", "confusion", "reliability", "threshold", "trade_off"]
