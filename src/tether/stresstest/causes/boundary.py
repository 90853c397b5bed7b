"""A rule's boundary: its fresh situations, over the two features that tell the most."""

import numpy as np

from tether.store.summary import Boundary, BoundaryAxis
from tether.stresstest.causes.discovery import CheckedRule
from tether.stresstest.causes.features import COLUMNS, FEATURES
from tether.stresstest.causes.forecast import Mistake
from tether.stresstest.causes.rules import Condition

_MOST_POINTS = 300
_USUAL = Condition("ahead_m", None, None), Condition("slower_m_s", None, None)


def boundary_of(tested: CheckedRule) -> Boundary:
    rule, features = tested.rule, tested.fresh.features
    wrong = tested.fresh.mistake != Mistake.NONE

    def kept_out(condition: Condition) -> int:
        """The situations in which the victim does right, and which only this one excludes."""
        excluded = (rule.misses(features) == 1) & ~condition.holds(features)
        return int((excluded & ~wrong).sum())

    ranked = [*sorted(rule.stated, key=kept_out, reverse=True), *_USUAL]
    x, y = ranked[0], next(each for each in ranked if each.feature != ranked[0].feature)
    others = rule.without(x.feature).without(y.feature)
    points = np.column_stack([features[:, [COLUMNS[x.feature], COLUMNS[y.feature]]], wrong])
    points = points[others.covers(features) & np.isfinite(points).all(axis=1)]
    stride = max(-(-len(points) // _MOST_POINTS), 1)
    return {"x": _axis(x), "y": _axis(y), "points": points[::stride].tolist()}


def _axis(condition: Condition) -> BoundaryAxis:
    name, low, high = condition
    label, unit = FEATURES[name][:2]
    return {"feature": name, "label": label, "unit": unit, "low": low, "high": high}
