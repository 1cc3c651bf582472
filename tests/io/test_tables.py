"""Delimited text: layouts, values, and the faults that are reported."""

import csv
import gzip
import io
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from imbframe.errors import UserError
from imbframe.io.tables import TableOptions, columns, open_table
from imbframe.io.tables.blocks import BlockReader
from imbframe.values.column_statistics import SAMPLE_ROWS
from tests.io.table_files import read, same, write

PLAIN = "amount,shop,label\n1.5,a,0\n20.25,b,1\n3.5,a,0\n"
EXPECTED = {"amount": [1.5, 20.25, 3.5], "shop": ["a", "b", "a"], "label": [0, 1, 0]}


def column(tmp_path, cells, size=1000, **options):
    text = "x\tlabel\n" + "".join(f"{cell}\t0\n" for cell in cells)
    return read(write(tmp_path, text), size, **options)["x"]


LAYOUTS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", "   "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "BOM and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "empty rows": PLAIN.replace("\n", "\n\n,,\n  \n"),
    "padded cells": PLAIN.replace(",", " , "),
    "padded quotes": PLAIN.replace(",a,", ', "a" ,'),
    "empty margins": "".join(f",{line},,\n" for line in PLAIN.splitlines()),
    "trailing delimiters": PLAIN.replace("0\n", "0,\n").replace("1\n", "1,\n"),
    "title": "Sales, by shop\n\n" + PLAIN,
    "padded titles": "Sales,,\nYear,2024,\n,,\n" + PLAIN,
    "Excel's hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "comments": "# made today\n# " + PLAIN + "# the end\n",
    "joined files": "\ufeff" + PLAIN.replace("3.5", "\ufeffamount,shop,label\n3.5"),
    "gzip": gzip.compress(PLAIN.encode()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_change_the_table(tmp_path, layout):
    assert same(read(write(tmp_path, LAYOUTS[layout])), EXPECTED)


def test_five_rows_in_batches_of_two_come_as_two_two_one(tmp_path):
    with open_table(write(tmp_path, "x,y\n" + "".join(f"{i},0.5\n" for i in range(5)))) as table:
        batches = list(table.batches(2))
        assert (table.label, table.categorical, table.progress()) == (None, frozenset(), 1.0)
    assert [batch["x"].tolist() for batch in batches] == [[0, 1], [2, 3], [4]]
    assert (batches[0]["x"].dtype, batches[0]["y"].dtype) == (np.int64, np.float64)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("M,0.5,1\nF,0.7,0\n", ["M", "F"]),
        ("1,2,3\n", [1]),
        ("1,5;2,5;0\n3,5;4,5;1\n", [1.5, 3.5]),
        ("a,,p\na,y,e\nb,y,p\n", ["a", "a", "b"]),
        ("Report,,\n,,\nM,0.5,1\nF,0.7,0\n", ["M", "F"]),
    ],
)
def test_a_file_with_no_header_keeps_its_first_row_and_marks_its_last_column(tmp_path, text, first):
    path = write(tmp_path, text)
    with open_table(path) as table:
        assert table.label == "column3"
    assert read(path)["column1"] == first


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",shop,kind\n0,a,x\n1,b,y\n", ["column1", "shop", "kind"]),
        (",shop,kind\nr,a,x\ns,b,y\n", ["column1", "shop", "kind"]),
        ("400,402,class\n0.1,0.2,a\n0.3,0.4,b\n", ["400", "402", "class"]),
        ("0,1,2,3,4\n.1,.2,.3,.4,1\n.5,.6,.7,.8,0\n", ["0", "1", "2", "3", "4"]),
    ],
)
def test_headers_with_blank_or_numeric_names_are_recognised(tmp_path, text, names):
    table = read(write(tmp_path, text))
    assert list(table) == names
    assert len(table[names[0]]) == 2


def test_a_first_row_with_stray_words_is_not_taken_for_a_header(tmp_path):
    with pytest.raises(UserError, match="--no-header"):
        read(write(tmp_path, "lost,gone,1\n5,6,0\n7,8,1\n"))


def test_a_first_row_of_words_and_numbers_needs_the_header_option(tmp_path):
    path = write(tmp_path, "id,2023,2024\n1,5,6\n2,7,8\n")
    with pytest.raises(UserError, match=r"line 1.*--header or --no-header"):
        read(path)
    assert read(path, header=True)["2023"] == [5, 7]
    assert read(path, header=False)["column2"] == [2023, 5, 7]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "?", "NA", "N/A", "NaN", "null", "2"], [1, *[None] * 6, 2]),
        (["1.5", "", "NA", "2", ".5", "-.5"], [1.5, None, None, 2.0, 0.5, -0.5]),
        (["DE", "NA", "", "?"], ["DE", "NA", None, None]),
        (["007", "10115"], ["007", "10115"]),
        (["+493012345678", "+12025550100"], ["+493012345678", "+12025550100"]),
        (["1.5", "007", "2.5"], [1.5, 7.0, 2.5]),
        (["9007199254740993", "", "1" + "0" * 30], [2**53 + 1, None, 10**30]),
        (["0.5", "9007199254740993"], [0.5, 2**53 + 1]),
        (["1", "oops", "3", "inf", "4", "1e999"], [1, "oops", 3, "inf", 4, "1e999"]),
        (
            ["1", "2", "3", "4", "A5", "B6", "C7", "D8"],
            ["1", "2", "3", "4", "A5", "B6", "C7", "D8"],
        ),
        (["TRUE", "false", "NA"], [True, False, None]),
        (
            ["1,234.5", "1,500", "$12", "(3)", "4-", "\u22125"],
            [1234.5, 1500.0, 12.0, -3.0, -4.0, -5.0],
        ),
        (["1.234,5", "1.500", "1\u00a0234,5 €"], [1234.5, 1500.0, 1234.5]),
        (["\uff11\uff12\uff0e\uff15", "3"], [12.5, 3.0]),
        (["1.1%", "50%"], [0.011, 0.5]),
        (["13/01/2024", "1/2/24"], ["2024-01-13", "2024-02-01"]),
        (
            ["1/13/2024 12:05 AM", "1/2/2024 1:05 pm"],
            ["2024-01-13T00:05:00", "2024-01-02T13:05:00"],
        ),
        (["01.02.2024", "2024/2/1", "1-Feb-24", "February 1st, 2024"], ["2024-02-01"] * 4),
        (["2024-02-01 10:00:00Z", "Thu, 01 Feb 2024 10:00 GMT"], ["2024-02-01T10:00:00+00:00"] * 2),
        (["2024-02-01", "2024-02-31"], ["2024-02-01", "2024-02-31"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
    ],
)
@pytest.mark.parametrize("size", [1, 1000])
def test_cells_have_the_same_values_at_any_batch_size(tmp_path, cells, values, size):
    assert same(column(tmp_path, cells, size), values)


@pytest.mark.parametrize("size", [1, 7, 5000])
@pytest.mark.parametrize(
    ("early", "late"),
    [("1", ["oops", 2.5, 7, None, 3]), ("1.5", ["oops", 2.5, 7.0, None, 3.0])],
)
def test_surprises_below_the_sample_are_delivered(tmp_path, early, late, size):
    cells = [early] * SAMPLE_ROWS + ["oops", "2.5", "007", "NA", "3"]
    assert same(column(tmp_path, cells, size)[SAMPLE_ROWS:], late)


def test_a_column_that_is_empty_at_first_gets_its_later_values(tmp_path):
    cells = [""] * SAMPLE_ROWS + ["2", "a", "2 Jan 2024"]
    assert same(column(tmp_path, cells)[SAMPLE_ROWS:], [2, "a", "2024-01-02"])


@pytest.mark.parametrize("above", [0, SAMPLE_ROWS])
@pytest.mark.parametrize(
    ("clear", "cell", "option", "readings"),
    [
        ("1", "1,234", "decimal", {".": 1234, ",": 1.234}),
        ("1/1/2024", "1/2/2024", "date_order", {"dmy": "2024-02-01", "mdy": "2024-01-02"}),
    ],
)
def test_an_ambiguous_cell_names_the_option_that_settles_it(
    tmp_path, above, clear, cell, option, readings
):
    cells = [clear] * above + [cell]
    flag = option.replace("_", "-")
    with pytest.raises(UserError, match=f"line {above + 2}, column 'x': '{cell}'.*--{flag}"):
        column(tmp_path, cells)
    for choice, value in readings.items():
        assert column(tmp_path, cells, **{option: choice})[-1] == value


def test_one_column_settles_the_decimal_mark_for_another(tmp_path):
    assert read(write(tmp_path, "a;b\n1.234;0,5\n"))["a"] == [1234]
    assert read(write(tmp_path, "a;b\n1.234;0.5\n"))["a"] == [1.234]
    with pytest.raises(UserError, match="--decimal"):
        read(write(tmp_path, "a;b\n1.234;5\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (",,\n,,\n", "empty"),
        (PLAIN + "4,c\n", "line 5: '4,c'.*3 columns: it has 2"),
        (PLAIN + "4,c,d,0\n", "line 5.*it has 4"),
        ("1,2\n3,4,0\n5,6,1\n", "line 1.*it has 2"),
        (PLAIN + '4,"c,0\n5,d,1\n', "line 5.*quote"),
        (PLAIN + '4,"c,0\n5,"d",1\n', "line 5.*quote"),
        (PLAIN + "Total,,1\n", "line 5.*'Total'"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        (
            "d,y\n" + "13/01/2024,0\n" * SAMPLE_ROWS + "01/13/2024,1\n",
            "line 1002, column 'd'.*--date-order",
        ),
        ("a,b\ncafé,1\n".encode("cp1252"), r"caf\\xe9.*--encoding"),
        (PLAIN.encode("utf-16"), "--encoding"),
        (PLAIN.encode("utf-16-le"), "--encoding"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "gzip data is damaged"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_is_refused_in_one_line_that_names_it(tmp_path, content, message):
    path = write(tmp_path, content)
    with pytest.raises(UserError, match=message) as raised:
        read(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert "\n" not in str(raised.value)


def test_an_absent_file_and_an_endless_line_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv: No such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(UserError, match="line 1 reaches the limit"):
        read(write(tmp_path, "1," * 5_000_001))


def test_the_callers_own_errors_pass_through_unchanged(tmp_path):
    with pytest.raises(BrokenPipeError), open_table(write(tmp_path, PLAIN)):
        raise BrokenPipeError


def test_encoding_and_delimiter_can_be_given(tmp_path):
    path = write(tmp_path, PLAIN.replace(",", "~").encode("utf-16"))
    assert read(path, encoding="utf-16", delimiter="~") == EXPECTED


@pytest.mark.parametrize("option", ["format", "delimiter", "decimal", "date_order", "encoding"])
def test_a_mistyped_option_is_refused_by_its_flag(option):
    with pytest.raises(UserError, match=f"--{option.replace('_', '-')} is 'xy'"):
        TableOptions(**{option: "xy"})


@pytest.mark.parametrize("layout", ["plain", "gzip"])
def test_standard_input_is_read_and_left_open(tmp_path, monkeypatch, layout):
    content = write(tmp_path, LAYOUTS[layout]).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read("-") == EXPECTED
    assert not sys.stdin.closed


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("imbframe.io.tables.lines._BLOCK", 20_000)

    def peak(rows):
        path = write(tmp_path, "x,id\n" + "".join(f"{i}.5,t-{i}\n" for i in range(rows)))
        tracemalloc.start()
        try:
            with open_table(path) as table:
                assert sum(len(batch["x"]) for batch in table.batches(500)) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2000)  # imports DuckDB
    assert peak(50_000) < 1.5 * peak(5000)


ROWS = st.tuples(
    st.none() | st.integers(),
    st.none() | st.floats(allow_nan=False, allow_infinity=False),
    st.text(' ,;"\t\n#é1', max_size=6).map("x{}x".format),
    st.datetimes(),
    st.booleans(),
)


@seed(1)
@settings(database=None, deadline=None)
@given(st.lists(ROWS, min_size=1, max_size=12), st.sampled_from(",\t|"), st.integers(1, 5))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter, size):
    names = ["count", "amount", "note", "when", "flag"]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([names, *rows])
    expected = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    expected["when"] = [moment.isoformat() for moment in expected["when"]]
    assert same(read(write(tmp_path_factory.getbasetemp(), text.getvalue()), size), expected)


DIGITS = st.text("0123456789", min_size=1, max_size=20)
NUMERALS = st.floats(allow_nan=False, allow_infinity=False).map(repr) | st.builds(
    "{}{}.{}e{}".format, st.sampled_from("+-"), DIGITS, DIGITS, st.integers(-40, 40)
)


@seed(3)
@settings(database=None, deadline=None)
@given(st.lists(NUMERALS, max_size=30), st.sampled_from(".,"))
def test_a_number_is_the_float_nearest_to_its_digits(tmp_path_factory, numerals, mark):
    cells = [numeral.replace(".", mark) for numeral in numerals]
    found = column(tmp_path_factory.getbasetemp(), cells, decimal=mark, header=True)
    assert same(found, list(map(float, numerals)))


@pytest.mark.parametrize("delimiter", [",", " ", "§"])
def test_quoted_cells_may_span_lines_anywhere_in_the_file(tmp_path, monkeypatch, delimiter):
    monkeypatch.setattr("imbframe.io.tables.lines._BLOCK", 1003)
    rows = "".join(f'{i}{delimiter}"€ ""{i}""\n\n{delimiter}."\n' for i in range(1500))
    table = read(write(tmp_path, f"n{delimiter}note\n{rows}"), delimiter=delimiter)
    assert table == {
        "n": list(range(1500)),
        "note": [f'€ "{i}"\n\n{delimiter}.' for i in range(1500)],
    }


CELLS = st.text('019.,-e% ";\t\n/a{}@', max_size=5) | st.sampled_from(["", "NA", "1", "1.5", "1,5"])


@seed(2)
@settings(database=None, deadline=None, max_examples=300)
@given(st.lists(st.lists(CELLS, min_size=2, max_size=3).map(";".join), max_size=6).map("\n".join))
def test_any_text_has_one_outcome_whatever_the_batch_size(tmp_path_factory, text):
    path = write(tmp_path_factory.getbasetemp(), text)

    def outcome(size):
        try:
            return read(path, size)
        except UserError:
            return "refused"

    assert same(outcome(1), outcome(100))


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"gzip"}))
def test_layout_does_not_change_a_table_of_many_blocks(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("imbframe.io.tables.lines._BLOCK", 9000)
    head, first, body = LAYOUTS[layout].partition("label")
    end, _, body = body.partition("\n")
    table = read(write(tmp_path, f"{head}{first}{end}\n{body * 900}"))
    assert same(table, {name: values * 900 for name, values in EXPECTED.items()})


ODD_LINES = st.sampled_from(
    [
        *('7,2.5,"a\nb",2024-01-02 03:04:05', '7,.5, "a,b" ,13/01/2024', '7,1e3,  "a",', "", ",,,"),
        *("NA,NA,NA,NA", '007,1 234,5 in",?', "9007199254740993,inf,x,y", "1.5,2,x,,", "# note"),
        *(
            "n,x,shop,at",
            "\ufeff1,2,b,",
            " 1 , 2 , c , ",
            "1,2",
            "1,2,c,d,e",
            '1,2,"c,',
            "Total,1,,",
        ),
    ]
)


@given(st.lists(ODD_LINES | st.just("2,0.25,b,2024-01-02 03:04:05"), max_size=6), st.booleans())
def test_duckdb_reads_a_block_as_the_csv_module_does(tmp_path_factory, lines, is_text_first):
    sample = "n,x,shop,at\n" + ("a" * is_text_first + "1,0.5,a,2024-01-31 10:00:00\n") * SAMPLE_ROWS
    path = write(tmp_path_factory.getbasetemp(), sample + "\n".join(lines))

    def outcome():
        try:
            return {name: values[SAMPLE_ROWS:] for name, values in read(path).items()}
        except UserError as error:
            return str(error)

    through_duckdb = outcome()
    with mock.patch.object(BlockReader, "__call__", return_value=None):
        assert through_duckdb == outcome()


def test_tidy_rows_below_the_sample_are_not_split_in_python(tmp_path):
    body = '1;0,5;"a;b";2024-01-31 10:00:00\nNA;;;2024-01-31 11:00:00\n' * SAMPLE_ROWS
    with mock.patch.object(columns, "parse_rows", wraps=columns.parse_rows) as parse_rows:
        table = read(write(tmp_path, f"n;x;shop;at\n{body}"))
    assert parse_rows.call_count == 1
    assert [values[-2:] for values in table.values()] == [
        [1, None],
        [0.5, None],
        ["a;b", None],
        ["2024-01-31T10:00:00", "2024-01-31T11:00:00"],
    ]
