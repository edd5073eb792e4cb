import gzip
import io
import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators.errors import InputError
from evaluators.tables import Lookup, read_table
from evaluators.tables.formats import write_table
from evaluators.tables.table import MAX_COLUMNS, MAX_ROWS

CLEAN = """\
gene:block,gene:heads,gene:lr,val_loss@1,val_loss@3,seconds@3,proxy:zen,params_m
NA,,0.001,0.91,0.52,1444.25,12.5,0.129
007,2,0.01,0.85,0.47,2310.5,-3.25,1.5
None,4,0.0003,1.2,,980.75,,2.25
"""
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def lines(*parts):
    return "\n".join(parts) + "\n"


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="sweep.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name)

    return save_and_read


def contents(table):
    cells = {name: repr(values.tolist()) for name, values in table.columns.items()}
    return cells, Lookup(table, "val_loss", resumable=True).digest


def frame():
    text = {"gene:block": str}
    return pd.read_csv(io.StringIO(CLEAN), dtype=text, keep_default_na=False, na_values=[""])


def test_a_clean_table(read):
    table = read(CLEAN)
    assert table.archs is None
    assert table.genes == {
        "block": ["NA", "007", "None"],
        "heads": [None, 2, 4],
        "lr": [0.001, 0.01, 0.0003],
    }
    assert table.attributes["params_m"].tolist() == [0.129, 1.5, 2.25]
    assert math.isnan(table.curves["val_loss"][3][2])


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "all quoted": lines(*('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines())),
    "padding": CLEAN.replace(",", " , "),
    "header's case": lines(HEADER.upper(), *ROWS),
    "header's spaces": lines(HEADER.replace(":", ": ").replace("@", " @ "), *ROWS),
    "blank rows": lines("", HEADER, "", ROWS[0], ",,,,,,,", "  ", ROWS[1], ",,", ROWS[2], ""),
    "index column": frame().to_csv(),
    "index column saved twice": frame().rename_axis("Unnamed: 0").reset_index().to_csv(),
    "empty last columns": CLEAN.replace("\n", ",,\n"),
    "title": lines('\ufeff"Sweep of March, 2nd try",,', "", HEADER, *ROWS),
    "Excel's delimiter line": "sep=;\r\n" + EUROPEAN,
    "R's missing values": CLEAN.replace("1.2,,980.75,,", "1.2,NA,980.75,NaN,"),
    "a repeated row": lines(HEADER, *ROWS, ROWS[2]),
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_clean_result(read, way):
    assert contents(read(SAVED[way])) == contents(read(CLEAN))


def test_gzip_and_parquet_give_the_clean_result(read):
    clean = contents(read(CLEAN))
    assert contents(read(gzip.compress(CLEAN.encode()), "sweep.csv.gz")) == clean
    assert contents(read(frame().set_axis([7, 3, 5]).to_parquet(), "sweep.parquet")) == clean


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_a_written_table_reads_back(read, tmp_path, name):
    write_table(read(CLEAN), tmp_path / name)
    assert contents(read_table(tmp_path / name)) == contents(read(CLEAN))
    assert {path.name for path in tmp_path.iterdir()} == {"sweep.csv", name}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "7"], ["007", "7"]),
        (["None", "3"], [None, 3]),
        (["nan", "1.5"], [None, 1.5]),
        (["None", "relu"], ["None", "relu"]),
        (["NA", "true"], [None, True]),
        (['"64,128"', '"32,32"'], ["64,128", "32,32"]),
        (["TRUE", "false"], [True, False]),
        (["2.0", "1e3"], [2, 1000]),
        (["0", "0.5"], [0.0, 0.5]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["max", "mean"], ["max", "mean"]),
    ],
)
def test_a_gene_is_numeric_only_if_all_its_choices_are_numbers_or_missing(read, cells, values):
    table = read(lines("gene:x,val_loss@1", *(f"{cell},0.5" for cell in cells)))
    assert repr(table.genes["x"]) == repr(values)


REFUSED = {
    r"line 3, column 'val_loss@3': 'oops' is not": CLEAN.replace("0.47", "oops"),
    r"line 7, column 'val_loss@1': '85%'": lines(
        "Title", HEADER, '"two\nlines"' + ROWS[0][2:], "", ",,,,,,,", ROWS[1].replace("0.85", "85%")
    ),
    r"line 2, column 'seconds@3': '1.444,25' is ambiguous": EUROPEAN.replace("1444", "1.444"),
    r"line 4, column 'val_loss@1': '1.200' is ambiguous": EUROPEAN.replace("1,2;", "1.200;"),
    r"line 2, column 'val_loss@1': '1,234' is ambiguous": "gene:x\tval_loss@1\na\t1,234\n",
    r"line 3, column 'seconds@3': a time cannot be negative": CLEAN.replace("2310", "-2310"),
    r"line 3, column 'gene:lr': #REF! is a spreadsheet's": CLEAN.replace("0.01,", "#REF!,"),
    r"line 5, column 'gene:block': 'Total' looks like": CLEAN + "Total,6,,2.96,0.99,,,\n",
    r"line 3, column 'arch': empty": "arch,val_loss@1\na,1\n,2\n",
    r"line 4: 4 cells where the header has 8": CLEAN[: CLEAN.index(",,980")],
    r"line 2: .* quote left open": 'gene:x,val_loss@1,note\na,1,"open\nb,2,shut\n',
    r"columns 4 and 5 are both named 'val_loss@1'": CLEAN.replace("val_loss@3", "Val_Loss@01"),
    r"epochs count from 1": CLEAN.replace("@1", "@0"),
    r"starts with 'lr,loss'.* 'gene:lr'": "lr,loss\n0.1,2\n",
    r"a header but no rows": HEADER + "\n",
    r"is empty": "",
    r"not UTF-8": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_its_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.csv.gz", gzip.compress(CLEAN.encode())[:-12]),
        ("plain.csv.gz", CLEAN.encode()),
        ("cut.parquet", frame().to_parquet()[:-20]),
        ("empty.parquet", b""),
        ("text.parquet", CLEAN.encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_are_refused(read, name, content):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read(content, name)


def test_text_in_an_attribute_is_refused_only_where_a_number_is_needed(read):
    table = read(CLEAN.replace(",1.5\n", ",1.5M\n"))
    with pytest.raises(InputError, match=r"line 3, column 'params_m': '1\.5M'"):
        table.numeric_attribute("params_m")
    with pytest.raises(InputError, match="Did you mean 'params_m'"):
        table.numeric_attribute("params")


def test_too_many_columns_are_refused_from_the_header(read):
    header = ",".join(f"loss@{epoch + 1}" for epoch in range(MAX_COLUMNS))
    with pytest.raises(InputError, match="limit of 10,000 columns"):
        read(f"arch,{header}\n")


def test_too_many_rows_are_refused_however_well_they_compress(read):
    text = b"gene:x,loss@1\n" + b"1,1\n" * (MAX_ROWS + 1)
    with pytest.raises(InputError, match="limit of 2,000,000 rows"):
        read(gzip.compress(text, 1), "large.csv.gz")
    zeros = pd.DataFrame({"gene:x": 0}, index=range(MAX_ROWS + 1))
    with pytest.raises(InputError, match="limit of 2,000,000 rows"):
        read(zeros.to_parquet(), "large.parquet")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text('",;\t\r\n .@:-e0é\0', max_size=5))
def test_any_edit_gives_a_table_or_a_message(tmp_path_factory, start, length, text):
    path = tmp_path_factory.getbasetemp() / "edited.csv"
    path.write_bytes((CLEAN[:start] + text + CLEAN[start + length :]).encode())
    try:
        table = read_table(path)
    except InputError as refusal:
        assert "edited.csv" in str(refusal)
    else:
        assert len(set(table.candidates())) == len(table) > 0
