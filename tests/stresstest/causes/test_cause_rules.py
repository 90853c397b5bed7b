"""Learning rules, their words, and their stored form."""

import numpy as np
import pytest

from tether.errors import InputError
from tether.stresstest.causes.features import COLUMNS, FEATURES, in_words
from tether.stresstest.causes.rules import CauseRule, Condition, Examples, learn_rule
from tether.stresstest.causes.stored import read_rule, rule_as_described, stored_rule

NAMES = [name for name, feature in FEATURES.items() if feature.label]


def random_rule(rng, names=NAMES):
    ends = np.sort(rng.uniform(0, 10, (2, 2)).round(1)) + np.array([0, 4])
    chosen = rng.choice(names, 2, replace=False).tolist()
    return CauseRule((Condition(chosen[0], *ends[0]), Condition(chosen[1], ends[1, 0] / 2, None)))


def random_features(rng, count=4000):
    features = rng.uniform(-2, 16, (count, len(FEATURES))).round(1)
    features[rng.random(features.shape) < 0.02] = np.nan
    return features


@pytest.mark.parametrize("seed", range(4))
def test_a_planted_rule_is_recovered_from_noisy_examples(seed):
    rng = np.random.default_rng(seed)
    planted, features, fresh = random_rule(rng), random_features(rng), random_features(rng)
    wrong = planted.covers(features) ^ (rng.random(len(features)) < 0.02)
    examples = Examples(features, wrong / wrong.sum(), 1.0 * wrong, 1.0 * ~wrong)
    learned = learn_rule(examples, NAMES, CauseRule())
    assert {x.feature for x in learned.conditions} == {x.feature for x in planted.conditions}
    assert (learned.covers(fresh) == planted.covers(fresh)).mean() > 0.98


@pytest.mark.parametrize("seed", range(10))
def test_a_widened_rule_covers_what_either_does(seed):
    rng = np.random.default_rng(seed)
    one, another = (random_rule(rng, NAMES[:3]) for _ in range(2))
    features = random_features(rng)
    both = one.widened_to(another).covers(features)
    assert both[one.covers(features) | another.covers(features)].all()
    assert not both.all()


def test_bounds_are_included_and_a_missing_feature_meets_none():
    features = np.zeros((5, len(FEATURES)))
    features[:, COLUMNS["zone_m"]] = [1, 2, 5, 6, np.nan]
    assert Condition("zone_m", 2, 5).holds(features).tolist() == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (("ahead_m", -6, -2), "that car is 2 to 6 m behind"),
        (("ahead_m", -6, 3), "that car is between 6 m behind and 3 m ahead"),
        (("ahead_m", None, -2), "that car is at least 2 m behind"),
        (("ahead_m", -2, None), "that car is at most 2 m behind"),
        (("ahead_m", None, 20), "that car is at most 20 m ahead"),
        (("slower_m_s", 7.2, None), "that car is at least 7.2 m/s slower"),
        (("cars", None, 4), "the victim sees few cars (at most 4)"),
        (("cars", 4, None), "the victim sees at least 4 cars"),
        (("cars", 1, 1), "the victim sees 1 car"),
        (("lanes_left", None, 0), "the victim has no lanes on its left"),
        (("cars_nearer", 1, None), "there is at least 1 car nearer than that car"),
        (("would_change_lane", None, 0), "the victim has no wish to change lane"),
    ],
)
def test_a_condition_in_words(condition, words):
    assert in_words(*condition) == words


def test_a_stored_rule_is_read_back_and_a_damaged_one_is_refused():
    rule = CauseRule((Condition("ahead_m", -6.0, None), Condition("unheeded", 1, None)))
    assert read_rule(stored_rule(rule)) == rule
    with pytest.raises(InputError, match="ahead_m"):
        read_rule([{"feature": "ahed_m", "low": 1}])
    with pytest.raises(InputError, match="rule"):
        read_rule([{"feature": "ahead_m", "low": "near"}])


@pytest.mark.parametrize(("worst_cases", "holds"), [([0, 0, 1], False), ([0, 1, 1], True)])
def test_a_broad_rule_covers_the_worst_case_only_if_its_mistakes_were_such(worst_cases, holds):
    cause = {"rule": [], "examples": [{"worst_case": x} for x in worst_cases]}
    assert rule_as_described(cause).is_of_worst_case == holds
