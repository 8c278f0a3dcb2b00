import pytest

from hvacf.data.csv_export import encode_csv


def encode_cell(cell):
    return encode_csv(["id"], [[cell]]).decode("utf-8-sig").splitlines()[1]


@pytest.mark.parametrize("cell", ["-100", "+44", "-0.5", "-1e-05"])
def test_signed_number_is_not_escaped(cell):
    assert encode_cell(cell) == cell


@pytest.mark.parametrize("cell", ["=1", "-1+2", "-A1", "+SUM(A1)", "@name", "-"])
def test_formula_is_escaped(cell):
    assert encode_cell(cell) == f"'{cell}"
