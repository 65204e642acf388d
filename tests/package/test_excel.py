import io
from datetime import date, datetime

import openpyxl
import pytest

from elt import Refused

ROWS = [
    ["ID", "Zip", "Price", "Day", "At"],
    [1, "00501", 1.125, date(2024, 1, 2), datetime(2024, 1, 2)],
    [2, "NA", 3, date(2024, 2, 1), datetime(2024, 1, 2, 3, 4)],
]
TABLE = {name.lower(): values for name, *values in zip(*ROWS, strict=True)}


def workbook(*sheets, change=lambda sheet: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{index}")
        for row in rows:
            sheet.append(row)
        change(sheet)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "rows",
    [ROWS, [["Sales"], [], *ROWS[:2], [], ROWS[2]], [[], *([None, *row] for row in ROWS)]],
    ids=["clean", "title and empty rows", "starting at B2"],
)
def test_saved_forms_give_the_same_table(read, rows):
    assert read(workbook(rows), "f.xlsx") == TABLE


def test_several_sheets_need_a_choice(read):
    book = workbook([["a"], [1]], ROWS)
    with pytest.raises(Refused, match=r"\['S0', 'S1'\].*`sheet`"):
        read(book, "f.xlsx")
    assert read(book, "f.xlsx", sheet="S1") == TABLE


def test_zeros_that_a_format_shows_are_kept(read):
    book = workbook([["zip"], [501]], change=lambda s: setattr(s["A2"], "number_format", "00000"))
    assert read(book, "f.xlsx") == {"zip": ["00501"]}


def test_a_number_cell_is_never_read_with_another_mark(read):
    assert read(workbook([["a"], [1.125], ["2,5"]]), "f.xlsx") == {"a": ["1.125", "2,5"]}


def test_a_number_that_its_date_format_cannot_show_is_refused(read):
    book = workbook(
        [["a"], [20240131]], change=lambda s: setattr(s["A2"], "number_format", "d-m-y")
    )
    with pytest.raises(Refused, match="Cell A2 is marked as a date"):
        read(book, "f.xlsx")


def test_a_formula_with_no_result_is_refused(read):
    with pytest.raises(Refused, match="Cell B2 has a formula"):
        read(workbook([["a", "b"], [1, "=A2*2"]]), "f.xlsx")


@pytest.mark.parametrize("content", [b"\xd0\xcf\x11\xe0", b"PK\x03\x04 cut off", b""])
def test_what_is_no_workbook_is_refused(read, content):
    with pytest.raises(Refused, match="xlsx"):
        read(content, "f.xlsx")


def test_a_fault_in_a_sheet_counts_only_once_it_is_chosen(read):
    book = workbook([["a"], ["=1+1"]], ROWS)
    with pytest.raises(Refused, match="`sheet`"):
        read(book, "f.xlsx")
    assert read(book, "f.xlsx", sheet="S1") == TABLE


@pytest.mark.parametrize("block", [60, 2**20])
def test_cells_keep_their_row_and_column_among_gaps(read, monkeypatch, block):
    monkeypatch.setattr("elt.readers.excel_xml.BLOCK_CHARACTERS", block)
    gap = [None] * 26
    rows = [["a", "b", *gap, "c"], [None, "x"], [" ", " ", " "], [" ", None, *gap, 3], ["y", " "]]
    table = {"a": [None, " ", "y"], "b": ["x", None, None], "c": [None, 3, None]}
    assert read(workbook(rows), "f.xlsx") == table


def test_a_value_beside_the_table_is_refused_with_its_row(read):
    with pytest.raises(Refused, match="Row 3 has a value to the right"):
        read(workbook([[1], [2], [3, "stray"]]), "f.xlsx", header_line=0, columns=["a"])


@pytest.mark.parametrize("count", [3, 300])
def test_a_column_with_no_name_loads_however_late_it_starts(read, count):
    table = read(workbook([["a", "b"], *[[1, 2]] * count, [1, 2, None, "note"]]), "f.xlsx")
    assert list(table) == ["a", "b", "column_4"]
    assert table["column_4"] == [None] * count + ["note"]
