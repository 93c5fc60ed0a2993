"""The calibration benchmark at a small size, with room for its sampling error."""

import numpy as np
import pytest

import calibration

TRIALS = 60
SLACK = 0.07


@pytest.mark.parametrize("section", calibration.SECTIONS, ids=lambda section: section.__name__)
def test_meets_its_targets(section):
    figures = list(section(np.random.default_rng(0), TRIALS))
    assert figures and [figure for figure in figures if not figure.met(SLACK)] == []
