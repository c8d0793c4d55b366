"""Files of several blocks, as instruments and spreadsheets write them."""

import pytest

from pmlfit import InputError
from tests.tables.support import (
    XY,
    X,
    Y,
    format_rows,
    get_hints,
    make_workbook,
    read_content,
    read_lists,
)

TABS = format_rows("{x}\t{y}")
SPACES = format_rows("{x} {y}")
SECOND_RUN = format_rows("{x},{n}.5")
COUNTS = [4, 1, 5, 5, 6, 30, 82, 41, 9, 6, 7, 6, 5, 3, 10, 3]
SPECTRUM = "".join(f"{count}\n" for count in COUNTS)
LABVIEW = (
    "LabVIEW Measurement\t\nWriter_Version\t2\n***End_of_Header***\t\n\t\nChannels\t2\t\t\n"
    "Samples\t5\t5\t\nDate\t2024/01/31\t2024/01/31\t\nY_Unit_Label\tVolts\tVolts\t\nX0\t0.0\t0.0\t\n"
    "Delta_X\t0.002\t0.002\t\n***End_of_Header***\t\t\t\nX_Value\tx\ty\tComment\n"
)

# Each has one block that is clearly the table, whether its columns are named or numbered.
CLEAR = {
    "blank lines": "x,y\n\n" + XY.replace("\n", "\n\n"),
    "a stray message": "x,y\n" + XY.replace("402", "TARE\n402"),
    "a message with a comma": "x,y\n" + XY.replace("402", "Timeout, retrying\n402"),
    "a banner while x continues": "x,y\n" + XY.replace("402", "*** overload ***\n402"),
    "a repeated header": "x,y\n" + XY.replace("402", "\nx,y\n402"),
    "a repeated preamble": "Logger on\nx,y\n" + XY.replace("403", "Logger on\nx,y\n403"),
    "an end marker and a count": "x,y\n" + XY + "[End]\n5,0\n",
    "sections of settings": "[Setup]\nGain,5\nRate,100\n[Data]\nx,y\n" + XY + "[Stop]\nCode,0\n",
    "a trailer of settings": "x\ty\n" + TABS + "\nExtended information\nCycles\t1\nGain\t4\n",
    "a size above the header": "5,2\nx,y\n" + XY,
    "a date above the header": "2024-01-31\nx,y\n" + XY,
    "one row of settings": "Gain,Offset\n2,0.5\n\nx,y\n" + XY,
    "results below": "x,y\n" + XY + "\nslope,intercept,r2\n2.02,-807,0.99\n",
    "JCAMP": "##TITLE=a\n##NPOINTS=5\n##XYPOINTS=(XY..XY)\n" + XY + "##END=\n",
    "Ocean Optics": "Data from a.txt\nIntegration Time (sec): 1.0E-1\nPixels: 5\n"
    ">>>>>Begin Spectral Data<<<<<\n" + TABS + ">>>>>End Spectral Data<<<<<\n",
    "XML": '<?xml version="1.0"?>\n<data>\n' + SPACES + "</data>\n",
    "a comma and a space": "Init E (V) = 0.25\nSegments = 1200\nx, y\n" + format_rows("{x}, {y}"),
    "an assignment above": "Mode = fast\n" + SPACES,
}


@pytest.mark.parametrize("name", CLEAR)
def test_clear_table_is_read(name):
    assert read_lists(CLEAR[name], 1, 2) == [X, Y]
    if "x,y" in CLEAR[name]:
        assert read_lists(CLEAR[name], "x", "y") == [X, Y]


AMBIGUOUS = {
    "the same header, and x restarts": "x,y\n" + XY + "x,y\n" + SECOND_RUN,
    "a new header, and x continues": "x,y\n" + XY + "t,U\n405,1\n406,2\n407,3\n",
    "a title, and x restarts": "x,y\n" + XY + "Detector B\n" + SECOND_RUN,
    "a numbered title": "x y\n" + SPACES + "Run 2\n" + format_rows("{x} {n}"),
    "a title with numbers": "x y\n" + SPACES + "Step 2 of 2\n" + format_rows("{x} {n}"),
    "a comment, and x restarts": "# x y\n" + SPACES + "\n# scan 2\n" + format_rows("{x} {n}"),
    "a title after a blank line": "x,y\n" + XY + "\nCooling\n402,7\n399,5\n404,3\n",
    "sections": "[A]\nx,y\n" + XY + "[B]\nStep,6\nx,y\n" + format_rows("5{x},{y}"),
    "banners": "=== Run 1 ===\nx,y\n" + XY + "=== Run 2 ===\n" + SECOND_RUN,
    "a wider table": "x,y\n" + XY + "\n1,2,3,4\n5,6,7,8\n",
    "a wider table, adjacent": "x,y\n" + XY + "1,2,3\n2,6,7\n3,1,2\n",
    "a narrower table": "x,y,z\n" + format_rows("{x},{y},1.5") + "\n1,2\n2,6\n3,1\n",
}


@pytest.mark.parametrize("name", AMBIGUOUS)
@pytest.mark.parametrize("options", [{}, {"skip_bad_rows": True}, {"as_written": True}])
def test_blocks_are_never_joined(name, options):
    text = AMBIGUOUS[name]
    with pytest.raises(InputError, match="blocks") as refusal:
        read_content(text, "x", "y", **options)
    first, second = (read_lists(text, 1, 2, **hint) for hint in get_hints(refusal.value))
    assert first == [X, Y] != second


def test_labview_segments_are_never_joined():
    segment = LABVIEW + format_rows("\t{x}\t{y}")
    with pytest.raises(InputError, match=r"(?s)lines='13:17'.*lines='31:35'"):
        read_content(segment + "\n" + segment, "x", "y", skip_bad_rows=True)


def test_line_range_across_blocks_is_refused():
    with pytest.raises(InputError, match="lines='3:6'"):
        read_content("x,y\n" + XY + "x,y\n" + SECOND_RUN, "x", "y", lines="3:")


def test_requested_names_choose_the_block():
    text = "x,y\n" + XY + "\nt,U\n" + SECOND_RUN
    assert read_lists(text, "x", "y") == [X, Y]
    table = read_content(text, "t", "U")
    assert (table["U"].tolist(), table.left_out) == ([1.5, 2.5, 3.5, 4.5, 5.5], [2, 3, 4, 5, 6])
    with pytest.raises(InputError, match="blocks"):
        read_content(text, 1, 2)


def test_header_belongs_to_its_block():
    text = "x,y\n" + XY + "\nt,U\n" + SECOND_RUN
    with pytest.raises(InputError, match="no column 'x'"):
        read_content(text, "x", "y", lines="9:")
    assert list(read_content("Model,DPO\n[Data]\n" + XY)) == ["column 1", "column 2"]


@pytest.mark.parametrize("columns", [("x", "y"), (2, 3)])
def test_labview_settings_are_not_data(columns):
    assert read_lists(LABVIEW + format_rows("\t{x}\t{y}"), *columns) == [X, Y]


@pytest.mark.parametrize("template", ["0.{n},{x},{y}", ",{x},{y}"])
def test_labelled_settings_below_the_header_are_not_data(template):
    text = "t,x,y\nX0,10,10\nDelta_X,0,0\n" + format_rows(template)
    with pytest.raises(InputError, match="line 2"):
        read_content(text, "x", "y")
    assert read_lists(text, "x", "y", skip_bad_rows=True) == [X, Y]


@pytest.mark.parametrize(
    "text",
    [
        "$SPEC_ID:\nCs\n$MEAS_TIM:\n120 121\n$DATA:\n0 15\n"
        + SPECTRUM
        + "$ROI:\n1\n3 9\n$CAL:\n2\n",
        "<<PMCA SPECTRUM>>\nGAIN - 2\n<<ROI>>\n100 140\n<<DATA>>\n" + SPECTRUM + "<<END>>\n7\n",
        "[Header]\nChannels=16\n[Counts]\n" + SPECTRUM + "[Calibration]\n0.5\n1.25\n",
        "counts\n" + SPECTRUM + "\nLive time\n120\n",
    ],
)
def test_trailer_of_a_spectrum_is_not_data(text):
    assert read_lists(text, 1) == [COUNTS]


def test_second_table_in_a_sheet():
    book = make_workbook(["x", "y"], *zip(X, Y, strict=True), [], X[:4], Y[:4])
    with pytest.raises(InputError, match=r"lines='2:6'.*\n.*lines='8:9'"):
        read_content(book, "x", "y")


def test_columns_of_different_lengths_are_one_block():
    text = "x,y,z\n" + XY.replace("1.1", "1.1,7").replace("2.9", "2.9,8")
    assert read_lists(text, "x", "y") == [X, Y]


@pytest.mark.parametrize(
    "content",
    [
        "Strip\nx,400,401,402,403,404\ny,1.1,2.9,5.1,6.9,9.2\n",
        "x (nm);400;401;402;403;404\ny;1,1;2,9;5,1;6,9;9,2\n",
        "n 1 2 3 4 5\nx 400 401 402 403 404\ny 1.1 2.9 5.1 6.9 9.2\n",
        "run,A,B,C,D,E\nx,400,401,402,403,404\ny,1.1,2.9,5.1,6.9,9.2\n",
        make_workbook(["Strip"], [], [None, "x", *X], [None, "y", *Y]),
    ],
)
def test_data_in_rows(content):
    with pytest.raises(InputError, match="transpose=True"):
        read_content(content, "x", "y")
    assert read_lists(content, "x", "y", transpose=True) == [X, Y]


def test_data_in_rows_without_names():
    text = "400 401 402 403 404\n1.1 2.9 5.1 6.9 9.2\n"
    with pytest.raises(InputError, match="transpose=True"):
        read_content(text, 1, 2)
    assert read_lists(text, 1, 2, transpose=True) == [X, Y]
    assert read_lists(text, 1, header_line=0) == [[400, 1.1]]


def test_show_lists_the_blocks(command):
    read_content("x,y\n" + XY + "\nx,y\n" + SECOND_RUN, lines=":6")
    run = command("show", "data")
    assert run.status == 0 and "--lines 2:6" in run.out and "--lines 9:13" in run.out
    blocks = command("show", "data", "--json").json["other_blocks"]
    assert blocks == [{"lines": "9:13", "description": "5 rows: x, y"}]


def test_fit_lists_the_unused_blocks(command):
    read_content(CLEAR["results below"])
    assert "Other blocks, not used: lines 9:9" in command("fit", "data").out
