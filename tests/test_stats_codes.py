"""Rows as integer codes, and Holm's correction, against pandas and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from llmgames.moves import codes
from llmgames.stats.intervals import with_holm


@pytest.mark.parametrize("span", [2, 30, 10**7, 2**40])
@pytest.mark.parametrize("size", [0, 1, 200])
def test_codes_number_the_groups_as_pandas_does(span, size):
    random = np.random.default_rng(span)
    values = random.choice(random.integers(0, span, 4), (3, size))
    table = pd.DataFrame({"a": values[0], "b": values[1] - 1, "c": pd.Series(values[2]).mask(values[2] % 2 == 0)})
    table = table.assign(d=table["c"].astype("str"), e=table["a"].astype("category"))
    grouped = table.groupby(list(table), sort=False, dropna=False)
    found = codes.codes_of(table)
    assert found.tolist() == grouped.ngroup().tolist() == codes.codes_of(table, *table, "absent").tolist()
    assert codes.first_rows(found).tolist() == table.drop_duplicates().index.tolist()
    assert (
        codes.joint_codes(*values).tolist() == pd.DataFrame(values.T).groupby([0, 1, 2], sort=False).ngroup().tolist()
    )
    within, own = codes.joint_codes(values[0]), pd.Series(values[1]).groupby(values[0], sort=False)
    assert codes.varies_within(values[1], within).tolist() == (own.transform("nunique") > 1).tolist()
    assert codes.means_by(values[1], within) == pytest.approx(own.mean().to_numpy())


def test_the_mean_of_equal_values_is_exact():
    assert codes.means_by(np.full(40, 50.1), np.zeros(40, int)).tolist() == [50.1]


def test_holms_correction_is_that_of_statsmodels():
    tested = [0.03, 0.001, 0.03, 0.6, 0.02, 0.9]
    found = with_holm(pd.DataFrame({"p_value": [np.nan, *tested]}))["p_holm"]
    assert found.tolist() == pytest.approx([np.nan, *multipletests(tested, method="holm")[1]], nan_ok=True)
