"""Which cases of a table CI runs."""

import pytest


def only(cases, *usual):
    """All but the `usual` ones are `extensive`. A tuple holds several arguments."""
    cases = list(cases)
    assert set(usual) <= set(cases)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else (case,)),
            marks=[pytest.mark.extensive] * (case not in usual),
        )
        for case in cases
    ]
