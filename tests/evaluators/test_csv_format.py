import io

import pytest

from evaluators import csv_format
from evaluators.errors import InputError


@pytest.mark.parametrize("cell", ["", "NA", "N.A.", "n/a", "#N/A", "<NA>", "NaN", "--", "—", r"\N"])
def test_a_mark_is_missing_in_any_column(cell):
    assert csv_format.is_missing(cell) and csv_format.is_missing_number(cell)


@pytest.mark.parametrize("cell", ["None", "missing", "nil", "Nat", "."])
def test_a_word_that_may_name_a_class_is_missing_only_among_numbers(cell):
    assert csv_format.is_missing_number(cell) and not csv_format.is_missing(cell)


def test_records_know_their_lines():
    text = io.StringIO('a; b\r\n;\r\n"two\nlines";1\r\nc;2', newline="")
    assert list(csv_format.records(text, "t.csv", ";")) == [
        (1, ["a", "b"]),
        (3, ["two\nlines", "1"]),
        (5, ["c", "2"]),
    ]


def test_another_encoding_is_refused_by_name():
    text = io.TextIOWrapper(io.BytesIO("é,1".encode("cp1252")), csv_format.ENCODING)
    with pytest.raises(InputError, match=r"t\.csv is not UTF-8"):
        list(csv_format.records(text, "t.csv", ","))
