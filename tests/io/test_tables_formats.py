"""The formats that carry their own types: ARFF, KEEL, JSON Lines and Parquet."""

import gzip
import subprocess
import sys

import duckdb
import pytest

from imbframe.errors import UserError
from imbframe.io.tables import open_table
from imbframe.values.column_statistics import SAMPLE_ROWS
from tests.io.table_files import read, same, write

ARFF = """% A comment
@RELATION shop
@attribute 'net amount' NUMERIC
@attribute place {NA, 'New York, NY'}
@attribute note string
@attribute class {0,1}
@DATA
"""


def test_arff_gives_one_row_for_each_data_line(tmp_path):
    lines = "\n1.5,NA,12,0,\n% between\n?, 'New York, NY' ,'it\\'s',1 % after\n{2 'a b', 3 1}\n"
    path = write(tmp_path, ARFF + lines)
    with open_table(path) as table:
        assert (table.label, table.categorical) == ("class", {"place", "class"})
    expected = {
        "net amount": [1.5, None, 0.0],
        "place": ["NA", "New York, NY", "NA"],
        "note": ["12", "it's", "a b"],
        "class": [0, 1, 1],
    }
    assert same(read(path), expected)


def test_arff_values_may_be_parted_by_tabs(tmp_path):
    table = read(write(tmp_path, ARFF + "1\t'New York, NY'\ta\t1\n"))
    assert list(table.values()) == [[1], ["New York, NY"], ["a"], [1]]


def test_arff_dates_follow_the_declared_order(tmp_path):
    text = '@relation r\n@attribute day date "MM/dd/yyyy"\n@data\n01/02/2024\n'
    assert read(write(tmp_path, text)) == {"day": ["2024-01-02"]}


def test_keel_marks_its_output_as_the_class_wherever_it_stands(tmp_path):
    text = (
        "@relation r\n@attribute Class{positive, negative}\n@attribute n integer[0,9]\n"
        "@inputs n\n@outputs Class\n@data\npositive, 3\nnegative, <null>\n"
    )
    path = write(tmp_path, text)
    with open_table(path) as table:
        assert table.label == "Class"
    assert same(read(path), {"Class": ["positive", "negative"], "n": [3, None]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF + "1,NA,0\n", "line 8.*3 values where 4"),
        (ARFF + "1,'NA,a,0\n", "line 8: the quote"),
        (ARFF + "{4 1}\n", "line 8.*from 0 to 3"),
        (ARFF.replace("@DATA", ""), "no @data"),
        (ARFF.replace("string", "relational"), "line 5.*no type"),
        (ARFF.replace("@DATA", "@outputs clas\n@data"), "Did you mean 'class'"),
        ('{"a": 1}\n\n{"a": \n', "line 3.*not a JSON object"),
        ('{"a": 1}\n[1]\n', "line 2.*not a JSON object"),
        ('[{"a": 1}]', "line 1.*jq"),
        ('{"a": "1/2/2024"}', "line 1, column 'a'.*--date-order"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
    ],
)
def test_a_broken_file_names_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, content))


@pytest.mark.parametrize("size", [1, 10])
def test_json_lines_keep_their_values(tmp_path, size):
    text = (
        '{"id": 9007199254740993, "x": 1, "zip": "007", "at": "13/01/2024", "in": {"a": [1]}}\n\n'
        '{"id": 2, "x": 2.5, "zip": "NA", "ok": true}\n{"x": NaN}\n{"x": "N/A"}\n{"x": "oops"}\n'
    )
    expected = {
        "id": [2**53 + 1, 2, None, None, None],
        "x": [1, 2.5, None, None, "oops"],
        "zip": ["007", "NA", None, None, None],
        "at": ["2024-01-13", None, None, None, None],
        "in": [{"a": [1]}, None, None, None, None],
        "ok": [None, True, None, None, None],
    }
    assert same(read(write(tmp_path, text), size), expected)


def test_a_json_field_that_appears_late_is_delivered(tmp_path):
    path = write(tmp_path, '{"a": 1}\n' * (SAMPLE_ROWS + 1) + '{"a": 1, "b": "new"}\n')
    with open_table(path) as table:
        assert table.columns == ["a"]
        *_, last = table.batches(SAMPLE_ROWS)
    assert last["b"] == [None, "new"]


def parquet(tmp_path, query):
    path = tmp_path / "written.parquet"
    with duckdb.connect() as database:
        database.sql(query).write_parquet(str(path))
    return path


@pytest.mark.parametrize("size", [1, 10])
def test_parquet_values_become_what_json_holds(tmp_path, size):
    values = {
        "9007199254740993": 2**53 + 1,
        "1.25::DECIMAL(5, 2)": 1.25,
        "7::DECIMAL(5, 0)": 7,
        "'nan'::DOUBLE": None,
        "'inf'::DOUBLE": "inf",
        "'007'": "007",
        "'13/01/2024'": "2024-01-13",
        "true": True,
        "DATE '2024-01-02'": "2024-01-02",
        "TIMESTAMP '2024-01-02 03:04:05'": "2024-01-02T03:04:05",
        "TIMESTAMPTZ '2024-01-02 03:04:05+01'": "2024-01-02T02:04:05+00:00",
        "{'seen': [TIMESTAMPTZ '2024-01-02 00:00:00Z']}": {"seen": ["2024-01-02T00:00:00+00:00"]},
    }
    cells = ", ".join(f"if(range = 0, {sql}, NULL) AS c{i}" for i, sql in enumerate(values))
    table = read(parquet(tmp_path, f"SELECT {cells} FROM range(2)"), size)
    assert same(list(table.values()), [[value, None] for value in values.values()])


@pytest.mark.parametrize("cells", [2500, 10_000])
def test_parquet_batches_are_exact_and_in_order(tmp_path, monkeypatch, cells):
    monkeypatch.setattr("imbframe.io.tables.parquet._SLICE_CELLS", cells)
    with open_table(parquet(tmp_path, "FROM range(7000)")) as table:
        seen = [(b["range"][0], len(b["range"]), table.progress()) for b in table.batches(3000)]
    assert seen == [(0, 3000, 3 / 7), (3000, 3000, 6 / 7), (6000, 1000, 1.0)]


@pytest.mark.parametrize("name", ["*.parquet", "it's [a]?.parquet", "a.parquet.gz"])
def test_a_parquet_files_name_is_only_a_name(tmp_path, name):
    content = parquet(tmp_path, "SELECT 1 AS a").read_bytes()
    parquet(tmp_path, "SELECT 2 AS a")
    path = write(tmp_path, gzip.compress(content) if name.endswith(".gz") else content, name)
    assert read(path) == {"a": [1]}


@pytest.mark.parametrize("is_parquet", [False, True])
def test_a_pipe_is_read_and_a_short_csv_file_needs_no_duckdb(tmp_path, is_parquet):
    content = parquet(tmp_path, "SELECT 1 AS a").read_bytes() if is_parquet else b"a\n1\n"
    script = (
        "import sys, pathlib, imbframe.io.tables as tables\n"
        "with tables.open_table(pathlib.Path('-')) as table:\n"
        "    print(next(table.batches(9))['a'], table.progress(), 'duckdb' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=content)
    assert printed.strip() == (b"[1] 1.0 True" if is_parquet else b"[1] None False")
