"""Comparing Tensors and Columns with numbers, as filters do."""

import operator

import numpy as np
import pytest

import stridewise as sw

QUALITY = [0, 3, 0, 4]


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons_are_those_of_the_numbers(name):
    compare, column = getattr(operator, name), sw.Column(QUALITY)
    expected = [compare(value, 3) for value in QUALITY]
    assert [bool(compare(row, 3)) for row in column] == expected
    for whole in (column, sw.asarray(np.array(QUALITY))):
        assert compare(whole, 3).tolist() == compare(whole, sw.Column([3] * 4)).tolist() == expected
        assert compare(3, whole).tolist() == [compare(3, value) for value in QUALITY]


def test_a_search_goes_by_value_or_raises():
    column = sw.Column(QUALITY)
    assert (3 in column, 5 in column, column[1] in [3, 4]) == (True, False, True)
    assert None in sw.Column([[1, 2], None])
    with pytest.raises(TypeError, match="unhashable"):
        assert column[1] in {3, 4}


@pytest.mark.parametrize("rows", [[1, None], [[1], [1, 2]]], ids=str)
def test_a_column_that_is_not_one_array_is_not_compared(rows):
    with pytest.raises(TypeError, match="compare each row"):
        assert sw.Column(rows) != 0


def test_only_a_single_element_has_a_truth_value():
    assert [bool(row) for row in sw.Column(QUALITY)] == [False, True, False, True]
    with pytest.raises(TypeError, match="no truth value"):
        bool(sw.Column([0]))
    with pytest.raises(ValueError, match="not one element"):
        bool(sw.Column([[0, 0]])[0])
