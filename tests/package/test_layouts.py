"""Tables that were laid out for people: subtotals, units, merged cells and spaces."""

import io
import random
import tracemalloc

import pytest
from openpyxl import Workbook
from test_excel import workbook

from elt import Refused
from elt.readers.options import MAX_RECORD


def as_file(text, name):
    rows = [[cell or None for cell in line.split(",")] for line in text.split("|")]
    return text.replace("|", "\n") if name == "f.csv" else workbook(rows)


@pytest.mark.parametrize("name", ["f.csv", "f.xlsx"])
@pytest.mark.parametrize(
    "text",
    [
        "team,n|red,2|red,5|Total,7|blue,1|blue,9",
        "team,n|red,2|red,5|red Total,7|blue,1|blue,9|blue Total,10|Grand Total,17",
        "team,who,n|red,a,2|red,b,5|red,Summe,7|blue,c,1|blue,d,9",
        "id,n|11,2|12,5|Total,7|13,1|14,9",
        "team,n|red,2|red,5|,7|blue,1|blue,9",
        "team,n,mean|red,2,4|red,5,6|Total:,7,5|blue,1,3|blue,9,3",
    ],
)
def test_a_subtotal_is_refused_or_left_out(read, name, text):
    with pytest.raises(Refused, match=r"Line 4 looks like a row of totals.*totals='skip'"):
        read(as_file(text, name), name)
    assert read(as_file(text, name), name, totals="skip")["n"] == [2, 5, 1, 9]
    assert read(as_file(text, name), name, totals="keep")["n"][:5] == [2, 5, 7, 1, 9]


def test_subtotals_are_found_in_every_part_of_a_long_file(read, monkeypatch):
    monkeypatch.setattr("elt.readers.checked_text.PIECE_CHARACTERS", 64)
    chance, lines, numbers = random.Random(1), ["team,n"], []
    for size in [3000, *(chance.randint(1, 40) for _ in range(150))]:
        numbers += (group := [chance.randint(1, 99) for _ in range(size)])
        lines += [*(f"red,{n}" for n in group), f"Total,{sum(group)}"]
    text = "\n".join([*lines, *["blue,1"] * 1500])
    with pytest.raises(Refused, match="Line 3002 looks like a row of totals"):
        read(text)
    assert read(text, totals="skip")["n"] == numbers + [1] * 1500


@pytest.mark.parametrize(
    "text",
    [
        "shop,n|Aral,4|Total,9|Esso,2",
        "shop,n|Aral,4|Esso,2|Total,9",
        "shop,n|Total,9|Aral,4|Esso,2",
        "id,shop,n|1,Aral,40|2,Esso,20|3,Total,30|4,Jet,5",
        "shop,town,n|Aral,Ulm,1|Esso,Hof,2|Total,Aue,3|Jet,Ulm,4",
        "shop,n|Aral,4|,9|Esso,2",
        "shop,n|Aral,1|Jet,1|,2|Esso,4",
        "shop,n|Aral,$10.00|Jet,20|Esso,6",
    ],
)
def test_a_shop_named_total_is_data(read, text):
    assert len(read(as_file(text, "f.csv"))["n"]) == text.count("|")


@pytest.mark.parametrize("seed", range(5))
def test_a_shop_named_total_is_data_though_some_of_its_rows_add_up(read, seed):
    chance = random.Random(seed)
    rows = [
        f"{chance.choice(['Aral', 'Total', 'Esso'])},{chance.randint(1, 9)}" for _ in range(900)
    ]
    assert len(read("\n".join(["shop,n", *rows]))["n"]) == 900


@pytest.mark.parametrize("end", ["Total,100", "Total,99.9\nAverage,33.3"])
def test_a_total_may_be_rounded_or_have_a_mean_below_it(read, end):
    text = f"k,n\na,33.3\nb,33.3\nc,33.3\n{end}\n"
    with pytest.raises(Refused, match="Line 5 looks like a row of totals"):
        read(text)
    assert read(text, totals="skip")["n"] == [33.3] * 3


def test_units_are_found_above_missing_numbers(read):
    with pytest.raises(Refused, match="skip_rows=1"):
        read("id,depth,heat\n,m,degC\n1,1,NA\n2,NA,21.5\n3,3,22\n")


def test_a_last_row_that_sums_every_column_is_a_total_whatever_its_label(read):
    with pytest.raises(Refused, match="Line 5 looks like a row of totals"):
        read("team,n,m\na,1,20\nb,5,30\nc,7,10\nEveryone,13,60\n")


@pytest.mark.parametrize("name", ["f.csv", "f.xlsx"])
@pytest.mark.parametrize("units", [",m,USD", "no.,[m],each", "Nummer,Länge,Preis"])
def test_a_row_of_units_is_refused_or_left_out(read, name, units):
    file = as_file(f"id,length,cost|{units}|1,2.5,3|2,4,5", name)
    with pytest.raises(Refused, match=r"Line 2 has words.*skip_rows=1"):
        read(file, name, header_line=1)
    assert read(file, name, header_line=1, skip_rows=1)["length"] == [2.5, 4]
    assert len(read(file, name, header_line=1, skip_rows=0)["length"]) == 3
    with pytest.raises(Refused, match="Line 2 looks like data"):
        read(as_file("id,length|1,2.5|2,4", name), name, skip_rows=1)


@pytest.mark.parametrize("first", ["a,,", "a,NA,n/a", "a,X7,3"])
def test_a_first_row_that_lacks_its_numbers_is_no_row_of_units(read, first):
    assert read(f"k,v,w\n{first}\nb,1,2\nc,3,4\n")["k"] == ["a", "b", "c"]


def merged(rows, *ranges):
    book, file = Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for each in ranges:
        book.active.merge_cells(each)
    book.save(file)
    return file.getvalue()


def test_text_that_is_merged_downwards_is_in_each_row(read):
    rows = [["Report"], [], ["team", "n"], ["red", 1], [None, 2], ["blue", 3]]
    assert read(merged(rows, "A1:B1", "A4:A5"), "f.xlsx")["team"] == ["red", "red", "blue"]


@pytest.mark.parametrize(("cells", "filled"), [("B2:B3", [7, 7]), ("B2:C2", [7, None])])
def test_other_merged_cells_are_refused_until_the_option_says(read, cells, filled):
    book = merged([["k", "n", "m"], ["a", 7], ["b", None, 1]], cells)
    with pytest.raises(Refused, match=f"{cells} are merged.*merged_cells='fill'"):
        read(book, "f.xlsx")
    assert read(book, "f.xlsx", merged_cells="fill")["n"] == filled
    assert read(book, "f.xlsx", merged_cells="first") == {
        "k": ["a", "b"],
        "n": [7, None],
        "m": [None, 1],
    }


def test_cells_that_are_merged_only_for_room_just_load(read):
    rows = [["k", None, "n"], ["a", None, 1], [], ["b", None, 2]]
    book = merged(rows, "A1:B1", "A2:B3", "C2:C3", "A4:B4")
    assert read(book, "f.xlsx") == {"k": ["a", "b"], "n": [1, 2]}


def test_a_space_after_every_separator_is_no_part_of_a_value(read):
    assert read("k, town, note\n1, Ulm, \n2, Bad Tölz, x\n") == read(
        "k,town,note\n1,Ulm,\n2,Bad Tölz,x\n"
    )
    assert read("k,town\n1, Ulm\n")["town"] == [" Ulm"]


def test_a_json_record_just_past_the_limit_is_refused(read):
    with pytest.raises(Refused, match="Line 2: a record is over"):
        read('{"a": "x"}\n{"a": "' + "x" * MAX_RECORD + '"}\n{"a": "y"}\n', "f.jsonl")


def test_a_line_far_past_the_limit_is_refused_in_little_memory(read):
    content = b"a,b\n1," + b"x" * 60 * 2**20
    tracemalloc.start()
    with pytest.raises(Refused, match="Line 2 is over"):
        read(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(content)
