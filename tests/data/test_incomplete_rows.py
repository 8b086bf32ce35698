"""Rows with some observed cells empty, from the table to the rows that a solver sees."""

import numpy as np
import pandas as pd
import pytest

from pmle.config.schema import Config
from pmle.data.fingerprint import fingerprint
from pmle.data.observations import Observations, observe
from pmle.errors import PmleError

TABLE = pd.DataFrame(
    {
        "a": [1.0, np.nan, np.nan, 4.0, np.nan, 6.0],
        "b": [2.0, 3.0, np.nan, np.nan, 3.0, 7.0],
        "note": list("uvwxyz"),
    }
)


def observed(table: pd.DataFrame, **data: object) -> Observations:
    model = {"family": "gaussian_mixture", "components": 1}
    config = Config.model_validate({"data": {"observed": ["a", "b"], **data}, "model": model})
    return observe(config, table)


def test_only_a_row_with_no_observed_cell_is_left_out():
    found = observed(TABLE)
    np.testing.assert_array_equal(found.rows.y[0].T, TABLE[["a", "b"]].drop(2))
    unseen, incomplete = (finding.message for finding in found.findings)
    assert unseen.startswith("1 row(s) with every observed cell empty")
    assert incomplete.startswith("3 row(s) have empty cells")


def test_drop_keeps_the_complete_rows():
    assert observed(TABLE, incomplete="drop").rows.y[0].tolist() == [[1, 6], [2, 7]]


def test_rows_with_the_same_gaps_merge_and_keep_their_fingerprint():
    found = observed(TABLE)
    assert sorted(found.dataset.sample.weights[0]) == [1, 1, 1, 2]
    other_nan = observed(TABLE.fillna(-np.nan)[::-1])
    assert fingerprint(found.dataset.blocks) == pytest.approx(fingerprint(other_nan.rows))
    assert fingerprint(found.rows) != pytest.approx(fingerprint(observed(TABLE.fillna(0)).rows))


def test_a_column_with_no_value_is_refused():
    with pytest.raises(PmleError, match="column 'b'"):
        observed(TABLE.assign(b=np.nan))
