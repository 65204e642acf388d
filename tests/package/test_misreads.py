"""Files that are easy to misread, or to refuse for no reason."""

import bz2
import io
import re
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from openpyxl import Workbook
from test_csv import CLEAN, TABLE, column
from test_excel import workbook

from elt import Refused
from elt.errors import Option


@pytest.mark.parametrize(
    "text",
    [
        "2024-05-06,Florist,-8.10\n2024-05-07,Kiosk,-1.25\n2024-05-08,Tailor,-40\n",
        '"05/16/2024","*","","RENT"\n"05/17/2024","*","","FUEL"\n',
        "Ada,2020\nBea,2021\n",
        "Ada,ada@example.com\nBea,bea@example.com\n",
        "Rent,$5.00\n",
    ],
)
def test_a_row_of_data_is_no_header(read, text):
    with pytest.raises(Refused, match="`header_line=0`"):
        read(text)


@pytest.mark.parametrize("header", ["land,2020,2021", "land,2024-01,2024-02", "land,q1,q2"])
def test_a_pivot_table_has_a_header(read, header):
    assert read(f"{header}\nAT,1,2\nBE,3,4\n")["land"] == ["AT", "BE"]


@pytest.mark.parametrize("top", ["name,,,\n", "name,town,,\n\n"])
def test_a_header_with_gaps_is_no_title(read, top):
    with pytest.raises(Refused, match="header may be line 1"):
        read(f"{top}Ada,Ulm,a,b\nBea,Hof,c,d\nCai,Aue,e,f\n")


@pytest.mark.parametrize("values", [["2.1", "2.10", "3"], ["7.250", "7.25"]])
def test_values_that_would_merge_as_numbers_stay_text(read, monkeypatch, values):
    monkeypatch.setattr("elt.readers.checked_text.PIECE_CHARACTERS", 1)
    monkeypatch.setattr("elt.readers.checked_text.PIECES_IN_BATCH", 1)
    assert read(column(*values))["v"] == values
    assert read(column(*values), types={"v": "double"})["v"] == list(map(float, values))


def test_amounts_are_still_numbers(read):
    assert read(column("12.50", "7.5", "3", "3.00"))["v"] == [12.5, 7.5, 3, 3]


def test_a_list_is_no_number(read):
    with pytest.raises(Refused, match=r"a number or a list.*`decimal=','`"):
        read(column("5,6", "14,20", "9"))
    assert read(column("5,6", "14,05"))["v"] == [5.6, 14.05]
    assert read("k;v\n1;5,6\n")["v"] == [5.6]


def test_text_cells_that_would_merge_stay_text(read):
    rows = [["code", "amount"], ["80.00", "1.50"], ["80", "2.5"]]
    assert read(workbook(rows), "f.xlsx") == {"code": ["80.00", "80"], "amount": [1.5, 2.5]}


@pytest.mark.parametrize(
    "footer",
    [
        [["Total", None, 7], [], ["For internal use"]],
        [["Total of all shops", None, 7]],
        [[None, "Yearly total", 7], ["Source: the till"], ["Printed", "yesterday"]],
        [["Subtotal", None, 7], ["Grand total", None, 7]],
    ],
)
@pytest.mark.parametrize("name", ["f.csv", "f.xlsx"])
def test_totals_are_refused_with_the_number_of_rows_to_skip(read, footer, name):
    rows = [["id", "shop", "sum"], [1, "a", 3], [2, "b", 4], *footer]
    text = "".join(",".join(str(cell or "") for cell in row) + "\n" for row in rows)
    content, count = text if name == "f.csv" else workbook(rows), len(list(filter(None, footer)))
    with pytest.raises(Refused, match=f"Line 4 looks like a row of totals.*`skip_footer={count}`"):
        read(content, name)
    assert read(content, name, skip_footer=count)["sum"] == [3, 4]


def test_a_name_that_begins_with_total_is_data_unless_it_sums(read):
    assert read("shop,n\nA,3\nB,4\nTotal Tools,5\n")["n"] == [3, 4, 5]
    with pytest.raises(Refused, match="totals"):
        read("shop,n\nA,3\nB,4\nTotal for May,7\n")


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (str(2**128 + 7), "decimal(38,0)"),
        (str(2**256 + 7), "decimal(38,0)"),
        ("1e200", "decimal(38,0)"),
        ("9" * 38, "decimal(38,38)"),
        (str(2**64 + 1), "integer"),
        ("2e400", "double"),
        ("2e-400", "double"),
    ],
)
def test_a_declared_type_never_wraps_or_overflows(read, value, kind):
    with pytest.raises(Refused, match="not exactly"):
        read(column(value), types={"v": kind})


def test_a_declared_type_never_turns_values_into_null(read):
    book = workbook([["at"], [datetime(2024, 1, 5, 9)], [45298.25]])
    with pytest.raises(Refused, match=r"'45298\.25', which is not exactly timestamp"):
        read(book, "f.xlsx", types={"at": "timestamp"})


def test_a_json_number_has_a_point_whatever_the_text_beside_it_has(read):
    found = read('{"v": 4.321}\n{"v": "0,5"}', "f.jsonl", decimal=",", types={"v": "double"})
    assert found["v"] == [4.321, 0.5]


def formatted(value, code):
    return workbook([["v"], [value]], change=lambda s: setattr(s["A2"], "number_format", code))


@pytest.mark.parametrize(
    ("value", "code", "expected"),
    [
        (5011234, r"00000\-0000", "00501-1234"),
        (42, '"NO."0000', "NO.0042"),
        (123456, "000", 123456),
        (0.5, "0.00", 0.5),
        (1, "hh:mm", "PT86400S"),
        (1.5, "[h]:mm", "PT129600S"),
        (0.75, "hh:mm", time(18)),
    ],
)
def test_number_formats(read, value, code, expected):
    assert read(formatted(value, code), "f.xlsx") == {"v": [expected]}


def rewritten(book, change):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(book)) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name).decode()))
    return file.getvalue()


def test_a_workbooks_escapes(read):
    book = workbook([["v"], ["first"], ["second"], ["ax005F_b"]])
    book = rewritten(
        book, lambda xml: xml.replace(">first", ">a_x000D_b").replace(">second", ">_x005F_x0041_")
    )
    assert read(book, "f.xlsx")["v"] == ["a\rb", "_x0041_", "ax005F_b"]


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: re.sub(r' r="\w+"', "", xml),
        lambda xml: re.sub(r'<c (r="\w+") (t="\w+")', r"<c \2 \1", xml),
        lambda xml: re.sub(r"(</c>|<row[^>]*>)", "\\1\n  ", xml),
        lambda xml: re.sub(r"<(/?)(row|c|v|is|t)\b", r"<\1x:\2", xml) if "<row" in xml else xml,
        lambda xml: xml.replace('<row r="2"', '<row r="1" ht="9"/><row r="2"'),
        lambda xml: re.sub(r'(<row r="(\d+)".*?)</row>', r'\1<c r="XFD\2" s="0"/></row>', xml),
        lambda xml: xml.replace('<row r="3"', '<row r="2"'),
        lambda xml: xml.replace("x &amp; y", "<![CDATA[x & y]]>"),
    ],
    ids=[
        "no references",
        "order",
        "indented",
        "prefixed",
        "empty row",
        "far blank",
        "twice",
        "CDATA",
    ],
)
def test_other_programs_ways_of_writing_a_sheet(read, change):
    book = rewritten(workbook([["a", "b"], [1, "x & y"], [2, "z"]]), change)
    assert read(book, "f.xlsx") == {"a": [1, 2], "b": ["x & y", "z"]}


def test_a_workbook_that_repeats_a_long_text_without_end_is_refused(read, monkeypatch):
    book = workbook([["v"], *[["long " * 6000]] * 50])
    monkeypatch.setattr("elt.readers.excel.unpacked_limit", lambda _: 2**20)
    with pytest.raises(Refused, match="unpacks to more than"):
        read(book, "f.xlsx")


def test_timestamps_and_times_as_shops_write_them(read):
    stamps = ["2024-10-27 02:40:00 +0200", "2024-10-27 02:10:00 +01:00", "2024-10-27 02:00:00 UTC"]
    moments = [datetime(2024, 10, 27, *clock, tzinfo=UTC) for clock in [(0, 40), (1, 10), (2, 0)]]
    assert read(column(*stamps))["v"] == moments
    assert read(column("8:05:00", "18:05:00"))["v"] == [time(8, 5), time(18, 5)]


def test_amounts_with_a_currency_when_declared(read):
    amounts = column("$2,500.25", "(4.00)", "-$1", "($3.10)", "6.00-")
    expected = ["2500.25", "-4", "-1", "-3.1", "-6"]
    assert read(amounts, types={"v": "decimal(12,2)"})["v"] == list(map(Decimal, expected))
    assert read("k;v\n1;1.234,50 €\n", types={"v": "double"})["v"] == [1234.5]
    with pytest.raises(Refused, match=r"mixes the currencies \$ and €"):
        read(column("$1", "€1"), types={"v": "double"})


def test_rows_or_a_header_that_end_in_a_separator(read):
    header, _, rows = CLEAN.partition("\n")
    trailing = header + "\n" + rows.replace("\n", ",\n")
    assert read(trailing) == read(f"{header},\n{rows}") == TABLE
    assert read("a,b\nx,y,\nz,w,\n") == {"a": ["x", "z"], "b": ["y", "w"]}
    with pytest.raises(Refused, match="Line 303 has 3 fields"):
        read("a,b\n" + "1,2,\n" * 301 + "1,2,3\n")
    with pytest.raises(Refused, match="Line 4 has 3 fields"):  # more likely a comma in a name
        read("a,b\nx,y\nx,y\nSmith, J,\n")


def zipped(**files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


PACKED = {
    "f.csv.bz2": bz2.compress(CLEAN.encode()),
    "f.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "f.zip": zipped(**{"out/f.csv": CLEAN, "__MACOSX/._f.csv": "x", "README.txt": "Hello"}),
}


@pytest.mark.parametrize("name", PACKED)
def test_packed_files_load_whole_or_not_at_all(read, name):
    assert read(PACKED[name], name) == TABLE
    with pytest.raises(Refused):
        read(PACKED[name][:-9], name)


def test_a_zip_of_two_tables_is_refused(read):
    with pytest.raises(Refused, match=r"not the parts of one: a\.csv, b\.csv"):
        read(zipped(**{"a.csv": CLEAN, "b.csv": CLEAN}), "f.zip")


def test_a_file_is_told_all_the_options_that_it_needs(read):
    with pytest.raises(Refused, match=r"(?s)skip_footer=1.*date_order.*decimal"):
        read("day;sum\n01/02/2024;1.500\nTotal;1.500\n")


def test_a_row_too_wide_for_postgres_names_the_limit(pg):
    with pytest.raises(Refused, match=r"8,160 bytes.*Split the columns"):
        pg.load({f"c{n}": ["some twenty letters."] for n in range(1000)})


SALES = "day,what,sum\n2024-01-02,a,3.50\n2024-01-03,b,100.00\n"


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,103.50\nGenerated on,2024-02-01,",
        "Total,,103.50\nRows,2,",
        "Total,,103.50\nAverage,,51.75",
        "Итого,,103.50",
        "合計,,103.50",
        "\nClosing balance,,103.50",
    ],
)
def test_totals_are_found_in_other_words_and_above_notes_with_numbers(read, footer):
    with pytest.raises(Refused, match=f"`skip_footer={len(footer.strip().splitlines())}`"):
        read(f"{SALES}{footer}\n")


def test_an_address_is_no_total(read):
    assert read("id,mail\n1,a@example.com\n2,b@example.com\n3,total@example.com\n")["id"] == [
        1,
        2,
        3,
    ]


def test_a_footer_that_looks_like_data_is_left_out_only_on_request(read):
    assert len(read(f"{SALES}Total,,103.50\n", skip_footer=1)["sum"]) == 2
    assert len(read(f"{SALES},,103.50\n", skip_footer=1)["sum"]) == 2
    with pytest.raises(Refused, match=r"Line 3 looks like data.*totals='skip'"):
        read(SALES, skip_footer=1)
    assert read(SALES, skip_footer=1, totals="skip")["sum"] == [3.5]


def test_a_title_of_several_full_lines_is_no_header(read):
    with pytest.raises(Refused, match="line 1 or, below a title, line 4"):
        read("Report,Sales\nRun by,Ada\n\nshop,amount\na,1\nb,2\n")


def test_a_decimal_mark_is_not_carried_over_to_a_file_with_another_separator(read):
    read("id;v\n1;2,5\n")
    assert read("id;v\n1;1.500\n")["v"] == [1500]
    assert read("id,v\n1,1.500\n")["v"] == [1.5]


@pytest.mark.parametrize(
    ("code", "value", "shown"),
    [
        ("00000;@", 501, "00501"),
        ("00000_)", 501, "00501"),
        ("[$-409]00000", 501, "00501"),
        (r"[<=99999]00000;00000\-0000", 501, "00501"),
        (r"[<=99999]00000;00000\-0000", 5011234, "00501-1234"),
        ('0#" "##" "##" "##" "##', 612345678, "06 12 34 56 78"),
        ("#,##0_);(#,##0)", 501, 501),
    ],
)
def test_each_spelling_of_a_padded_format_keeps_its_zeros(read, code, value, shown):
    book, file = Workbook(), io.BytesIO()
    book.active.append(["v"])
    book.active.cell(2, 1, value).number_format = code
    book.save(file)
    assert read(file.getvalue(), "f.xlsx")["v"] == [shown]


def test_a_formulas_result_can_be_declared_money(read):
    cells = read(workbook([["v"], [0.1 + 0.7]]), "f.xlsx", types={"v": "decimal(10,2)"})
    assert cells["v"] == [Decimal("0.80")]


@pytest.mark.parametrize(
    ("kind", "values"),
    [("date", ["01/31/2024", "02/15/2024"]), ("decimal(9,2)", ["1.234,50", "2,5"])],
)
def test_the_value_that_is_not_as_declared_is_the_one_named(read, kind, values):
    with pytest.raises(Refused, match="holds 'pending'"):
        read(column(*values, "pending"), types={"v": kind})


def test_a_declared_date_or_time_may_be_short(read):
    found = read("d,t\n20240131,9:05\n", types={"d": "date", "t": "time"})
    assert found == {"d": [date(2024, 1, 31)], "t": [time(9, 5)]}


@pytest.mark.parametrize("rows", [3, 150])
@pytest.mark.parametrize("delimiter", ";\t|")
@pytest.mark.parametrize("name", ["address", "name, address"])
@pytest.mark.parametrize("text", ["Meier, Anna\nRing 1, Ulm", "Hello, you\n" * 20 + "Bye, now"])
def test_lines_inside_quotes_do_not_choose_the_separator(read, rows, delimiter, name, text):
    body = "".join(f'{n}{delimiter}"{text}"\r\n' for n in range(rows))
    found = read(f"id{delimiter}{name}\r\n{body}")
    assert list(found.values()) == [list(range(rows)), [text] * rows]


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("header", ["id,town", '"id","town"'])
@pytest.mark.parametrize(("before", "after"), [(2, 2), (2, 0), (30_000, 500)])
def test_a_header_further_down_is_no_data(read, bom, header, before, after):
    first, second = (f"{bom}{header}\n" + "1,Ulm\n" * rows for rows in (before, after))
    with pytest.raises(Refused, match=f"Line {before + 2} repeats the header"):
        read(first + second)


def test_a_header_further_down_a_sheet_is_no_data(read):
    with pytest.raises(Refused, match="Line 3 repeats the header"):
        read(workbook([["id", "town"], [1, "Ulm"]] * 2), "f.xlsx")


def test_a_value_may_equal_its_columns_name(read):
    assert read("id,word\n1,word\n2,id\n")["word"] == ["word", "id"]
    assert read("word\nan\nword\n")["word"] == ["an", "word"]


def test_quotes_that_enclose_nothing(read):
    titles = ['"Weird Al', "Up", 'A pipe of 5"', '"Heat" is a film']
    lines = ["id\ttitle\tn\n", *(f"{n}\t{title}\t1\n" for n, title in enumerate(titles))]
    with pytest.raises(Refused, match=r"Line 5 has a quote.*`no_quotes=True`"):
        read("".join(lines))
    assert read("".join(lines), no_quotes=True)["title"] == titles
    assert read('id\ttitle\tn\n1\t"a\tb\tc"\t1\n2\t"d\ne"\t1\n')["id"] == [1, 2]
    with pytest.raises(Refused, match="Line 2 opens a quote"):
        read("".join(lines[:-1]))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_header_cell_of_two_lines_is_no_title(read, end):
    text = end.join(['"home', 'town"', "Ulm", "Hof", "Aue", ""])
    assert list(read(text).values()) == [["Ulm", "Hof", "Aue"]]


@pytest.mark.parametrize(("stored", "scale"), [("12345678901234.56", 2), ("1234567890.123456", 6)])
def test_a_declared_decimal_keeps_a_cells_sixteenth_digit(read, stored, scale):
    book = workbook([["v"], [float(stored)]])
    assert read(book, "f.xlsx", types={"v": f"decimal(24,{scale})"})["v"] == [Decimal(stored)]


@pytest.mark.parametrize("second", ["0", "6"])
def test_zeros_that_stand_in_for_results_are_refused(read, second):
    def with_results(xml):
        return re.sub(r"(A(\d)\*3</f>)<v ?(/>|></v>)", fill, xml)

    def fill(match):
        return f"{match[1]}<v>{'0' if match[2] == '2' else second}</v>"

    book = rewritten(workbook([["a", "b"], [0, "=A2*3"], [2, "=A3*3"]]), with_results)
    if second == "0":
        with pytest.raises(Refused, match=r"never calculated.*save it"):
            read(book, "f.xlsx")
    else:
        assert read(book, "f.xlsx")["b"] == [0, 6]


@pytest.mark.parametrize("number", [27, 31, 36, 55, 58, 71, 81])
def test_the_date_formats_of_east_asian_and_thai_excel(read, number):
    book = rewritten(
        formatted(45322, "mm-dd-yy"), lambda xml: xml.replace('FmtId="14"', f'FmtId="{number}"')
    )
    assert read(book, "f.xlsx")["v"] == [date(2024, 1, 31)]


@pytest.mark.parametrize(
    ("serial", "expected"), [(2.25, "PT194400S"), (45322.25, datetime(2024, 1, 31, 6))]
)
def test_days_under_a_format_of_hours_are_no_date_in_1900(read, serial, expected):
    assert read(formatted(serial, "h:mm"), "f.xlsx")["v"] == [expected]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", ",;|")
@pytest.mark.parametrize("position", range(3))
def test_ditto_marks_that_would_merge_rows_are_refused(read, end, delimiter, position):
    rows = [["a", "b", "c"], ["1", "2", "3"], ["4", "5", "6"], ["7", "8", "9"]]
    rows[2][position] = rows[3][position] = '"'
    text = end.join(map(delimiter.join, rows))
    assert len(read(text, no_quotes=True)["a"]) == 3
    assert len(read(text, no_quotes=False)["a"]) == 2
    with pytest.raises(Refused, match=r"Line 3 opens a quote.*no_quotes=True"):
        read(text)


@pytest.mark.parametrize("text", ["Ring 1, Ulm\nBavaria, DE", "\nHello, you\n", ", and so on,"])
def test_text_of_several_lines_is_no_ditto_mark(read, text):
    assert read(f'id,text,n\n1,"{text}",2\n3,"a\nb",4\n')["text"] == [text, "a\nb"]


@pytest.mark.parametrize("delimiter", "^~\x01\x1f")
def test_a_rare_separator_does_not_give_one_column(read, delimiter):
    text = "id town\n1 Ulm\n2 Hof\n".replace(" ", delimiter)
    with pytest.raises(Refused, match=re.escape(f"`delimiter={delimiter!r}`")):
        read(text)
    with pytest.raises(Refused, match="separator seems"):
        read(text + "Exported today\n")
    assert read(text, delimiter=delimiter) == {"id": [1, 2], "town": ["Ulm", "Hof"]}
    assert len(read(text, delimiter=",")) == 1


def test_a_separator_outside_ascii_is_named(read):
    with pytest.raises(Refused, match=r"'¦'.*Save it with"):
        read("id¦town\n1¦Ulm\n2¦Hof\n")


@pytest.mark.parametrize("lines", [["range", "^1.2", "^2.0"], ["m^2", "big", "small"]])
def test_one_column_may_hold_a_rare_separator(read, lines):
    assert read("\n".join(lines)) == {lines[0]: lines[1:]}


def test_a_separator_that_cannot_be_seen_is_spelled_for_the_shell():
    assert Option("delimiter", "\x01").as_flag() == r"`--delimiter $'\x01'`"
