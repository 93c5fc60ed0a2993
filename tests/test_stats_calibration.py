"""The calibration benchmark at a small size, with room for its sampling error."""

import numpy as np
import pytest

import calibration

TRIALS = 60
SLACK = 0.07
# The other sections run a fraction of the trials, which at this size is too few to judge a rate.
SECTIONS = (calibration.shares_and_uniformity, calibration.hard_shares, calibration.differences)


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.__name__)
def test_meets_its_targets(section):
    figures = list(section(np.random.default_rng(0), TRIALS))
    assert figures and [figure for figure in figures if not figure.met(SLACK)] == []
