"""Where data have labels, they are never read by position instead."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import pmlfit
from pmlfit import InputError

FRAME = pd.DataFrame({"a": [0.0, 1, 2, 3, 5], "b": [1.0, 0, 4, 2, 2]})
Y = 2 * FRAME["a"] - 7 * FRAME["b"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: pmlfit.least_squares(FRAME["a"], Y[::-1]),
        lambda: pmlfit.least_squares(FRAME, Y, Y.abs()[::-1]),
        lambda: pmlfit.least_squares(FRAME["a"], Y, 1, sigma_x=Y.abs()[::-1]),
        lambda: pmlfit.least_squares({"a": FRAME["a"], "b": FRAME["b"][::-1]}, Y.to_numpy()),
        lambda: pmlfit.ridge(FRAME, Y[::-1], 1),
        lambda: pmlfit.cross_validate(FRAME, Y[::-1], penalty="ridge"),
        lambda: pmlfit.pseudo_experiments(FRAME, Y[::-1], 1, 10),
    ],
)
def test_rows_in_different_orders_are_refused(call):
    with pytest.raises(InputError, match="different pandas indexes"):
        call()


def test_one_row_is_read_by_name():
    fit = pmlfit.least_squares(FRAME, Y)
    for row in (pd.Series({"b": 1, "note": "text", "a": 10}), {"b": 1, "a": 10}, [10, 1]):
        assert_allclose(fit.predict(row), [13])
    with pytest.raises(InputError, match="'a'"):
        fit.predict(pd.Series({"b": 1, "c": 10}))


def test_a_series_is_a_column_for_a_line_unless_it_is_labelled_as_a_row():
    fit = pmlfit.least_squares(FRAME["a"], 2 * FRAME["a"])
    assert_allclose(fit.predict(pd.Series({"first": 1, "second": 4})), [2, 8])
    assert_allclose(fit.predict(pd.Series({"b": 1, "a": 4})), [8])


@pytest.mark.parametrize("name", ["device", "name", "columns", "shape", "toarray", "index"])
@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, dict])
def test_a_column_name_is_not_mistaken_for_an_attribute(name, table):
    a, b = FRAME.to_numpy().T
    fit = pmlfit.least_squares(table({name: a, "b": b}), Y)
    assert fit.names == (name, "b")
    assert_allclose(fit.predict(table({"b": b, name: a})), Y, atol=1e-12)
    assert_allclose(fit.predict(pd.Series({"b": 1, name: 10})), [13])


def test_a_ragged_dict_names_its_column():
    with pytest.raises(InputError, match=r"X\['b'\] has shape \(2,\)"):
        pmlfit.least_squares({"a": [1, 2, 3], "b": [1, 2]}, [1, 2, 3])


def test_a_sparse_matrix_is_refused():
    with pytest.raises(InputError, match=r"sparse.*toarray"):
        pmlfit.least_squares(scipy.sparse.csr_array(np.eye(3)), [1, 2, 3])


DAYS = np.array([0, 1, 2, 4, 9])


@pytest.mark.parametrize(
    "column",
    [DAYS.astype("m8[D]").astype("m8[ns]"), DAYS.astype("M8[D]"), DAYS.astype("M8[ns]")],
)
@pytest.mark.parametrize(
    "make_table",
    [pl.DataFrame, pd.DataFrame, dict, lambda columns: list(zip(*columns.values(), strict=True))],
)
def test_a_time_beside_a_float_is_not_cast_to_its_storage_unit(column, make_table):
    table = make_table({"t": column, "b": FRAME["b"].to_numpy()})
    fit = pmlfit.least_squares({"t": DAYS, "b": FRAME["b"]}, Y)
    for call in (lambda: pmlfit.least_squares(table, Y), lambda: fit.predict(table)):
        with pytest.raises(InputError, match="unit of your choice"):
            call()


def test_an_unused_time_column_is_ignored():
    table = pl.DataFrame({"t": DAYS.astype("M8[D]"), "a": FRAME["a"].to_numpy()})
    fit = pmlfit.curve_fit("k*a", table, 3 * FRAME["a"])
    assert_allclose(fit.predict(table), 3 * FRAME["a"])
