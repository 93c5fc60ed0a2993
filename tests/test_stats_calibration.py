"""The calibration benchmark at a small size, with room for its sampling error."""

import numpy as np
import pytest

import calibration
from llmgames import stats
from simulated import written


@pytest.mark.slow
@pytest.mark.parametrize("section", ["sticky 0.95", "unbalanced", "tiny, one-shot", "rare values"])
def test_meets_its_targets(section):
    figures = calibration.measure(section, 60 if section == "rare values" else 30)
    assert figures and [figure for figure in figures if not figure.met()] == []


def test_no_statistic_with_an_interval_or_a_test_is_left_out(monkeypatch):
    assert set(stats.__all__) - set(calibration.CHECKS) == {
        "band",
        "by_match",
        "matches_needed",
        "milestones",
        "rolling",
        "sides",
    }
    for describe in stats.milestones, stats.rolling:
        assert describe(written("RP", "RS")).filter(regex="low|high|^p_").columns.empty
    study = calibration.Study(calibration.DESIGNS["tiny, repeated"], np.random.default_rng(0), 2)
    for name, check in calibration.CHECKS.items():
        with monkeypatch.context() as patch, pytest.raises(AttributeError, match=name):
            patch.delattr(stats, name)
            list(check(study))
