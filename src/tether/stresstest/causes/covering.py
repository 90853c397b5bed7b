"""Sequential covering: each rule explains failures that those before it do not."""

import itertools
from functools import partial

import numpy as np

from tether.stresstest.causes.features import COLUMNS, FEATURES
from tether.stresstest.causes.forecast import Mistake
from tether.stresstest.causes.locating import UNEXPLAINED, Mistakes
from tether.stresstest.causes.probing import Probed
from tether.stresstest.causes.rules import CauseRule, Condition, Examples, learn_rule

LEAST_PRECISION = 0.6
_MOST_RULES, _PRECISE, _MOST_LOST_PRECISION = 10, 0.87, 0.04
_BETWEEN = 0.55, 0.75
"""The least share of mistakes between two rules that merge, if they share a bound and if not."""
_LEAST_ALONE = 0.05
_FAILURES_WEIGHT = 0.7
"""Of what a rule is to cover. The rest is the mistakes in probes."""


def covering_rules(probed: Probed, mistakes: Mistakes, has_memory: bool) -> list[CauseRule]:
    """Yielding and following are different tasks, so each rule is learned for one of them."""
    names = [name for name, x in FEATURES.items() if has_memory or not x.needs_memory]
    names.remove("approaching")
    yields = mistakes.features[:, COLUMNS["approaching"]] > 0
    features, nothing = np.vstack([probed.features, mistakes.features]), 0.0 * mistakes.trace
    wrong, counts = probed.mistake != Mistake.NONE, np.bincount(mistakes.trace)
    counted = [np.concatenate([flags, nothing]) for flags in (wrong, ~wrong)]
    rules, is_open, unexplained = list[CauseRule](), wrong.copy(), counts > 0
    fewest = int(np.clip(unexplained.sum() // 25, 1, 5))
    is_yielding = True
    for _ in range(_MOST_RULES):
        if unexplained.sum() < fewest or not is_open.any():
            break
        failures = unexplained[mistakes.trace] / counts[mistakes.trace]
        # A failure to yield is followed by failures to stop, so it is explained first.
        is_yielding &= bool(unexplained[np.unique(mistakes.trace[yields])].sum() >= fewest)
        start = CauseRule((Condition("approaching", *((1, None) if is_yielding else (None, 0))),))
        failures, asked = (
            failures * (yields == is_yielding),
            is_open & start.covers(probed.features),
        )
        wanted = [
            weight * values / max(values.sum(), 1e-9)
            for weight, values in ((1 - _FAILURES_WEIGHT, asked), (_FAILURES_WEIGHT, failures))
        ]
        start = start if yields.any() else CauseRule()
        rule = learn_rule(Examples(features, np.concatenate(wanted), *counted), names, start)
        covered = np.bincount(mistakes.trace, rule.covers(mistakes.features)) > 0
        if (covered & unexplained).sum() >= fewest and _precision(rule, probed) >= LEAST_PRECISION:
            rules.append(rule)
        elif is_yielding:
            is_yielding = False
            continue
        elif not (covered & unexplained).any():
            break
        unexplained &= ~covered
        is_open &= ~rule.covers(probed.features)
    rules = [_simplified(rule, probed) for rule in _merged(rules, probed)]
    rules = [rule._replace(precision=_precision(rule, probed)) for rule in _merged(rules, probed)]
    return _needed(rules, mistakes, fewest)


def _simplified(rule: CauseRule, probed: Probed) -> CauseRule:
    """Without the conditions that hardly make it more precise, if it stays precise enough."""
    least = max(_precision(rule, probed) - _MOST_LOST_PRECISION, _PRECISE)
    while len(rule.stated) > 1:
        shorter = max(
            (rule.without(x.feature) for x in rule.stated), key=partial(_precision, probed=probed)
        )
        if _precision(shorter, probed) < least:
            break
        rule = shorter
    return rule


def _needed(rules: list[CauseRule], mistakes: Mistakes, fewest: int) -> list[CauseRule]:
    """Without those whose failures the others nearly all explain too, the least precise first."""
    for rule in sorted(rules, key=lambda each: each.precision):
        others = [each for each in rules if each is not rule]
        own, rest = (
            mistakes.explained(each, mistakes.trace[-1] + 1)[0] != UNEXPLAINED
            for each in ([rule], others)
        )
        if (own & ~rest).sum() < max(fewest, _LEAST_ALONE * own.sum()):
            rules = others
    return rules


def _merged(rules: list[CauseRule], probed: Probed) -> list[CauseRule]:
    """Two rules are parts of one cause if the victim errs in the situations between them too."""
    options, wrong = [], probed.mistake != Mistake.NONE
    for one, another in itertools.combinations(rules, 2):
        both = one.widened_to(another)
        either = one.covers(probed.features) | another.covers(probed.features)
        between = wrong[both.covers(probed.features) & ~either]
        rate = (between.sum() + 1) / (len(between) + 1)
        precision = _precision(both, probed)
        is_close = precision >= wrong[either].mean() - _MOST_LOST_PRECISION
        if both.stated:
            is_one = is_close or (rate >= _BETWEEN[0] and precision >= _PRECISE)
        else:
            is_one = rate >= _BETWEEN[1] and _task(one) == _task(another)
        if is_one:
            options.append((rate, one, another, both))
    if not options:
        return rules
    _, one, another, both = max(options, key=lambda option: option[0])
    return _merged([both if rule is one else rule for rule in rules if rule is not another], probed)


def _task(rule: CauseRule) -> list[Condition]:
    return [condition for condition in rule.conditions if condition.feature == "approaching"]


def _precision(rule: CauseRule, probed: Probed) -> float:
    outcomes = probed.mistake[rule.covers(probed.features)] != Mistake.NONE
    return float(outcomes.mean()) if len(outcomes) else 0.0
