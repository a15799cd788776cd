import csv
import io
import json
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sparring.core.errors import DataError
from sparring.core.values import as_text
from sparring.files import json_spans
from sparring.files.load import load
from sparring.files.rows import scan_rows

TEXT = st.text(max_size=12) | st.text("01.-e:#,;\"' \nnoyT[{", max_size=6)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
PUNCTUATION = st.sampled_from(["", *' ,:"[]{}1'])
ROWS = st.lists(st.dictionaries(TEXT, DATA, max_size=3), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")

    def save(name, text):
        (folder / name).write_bytes(text.encode())
        return folder / name

    return save


@given(rows=ROWS, indent=st.sampled_from([None, 2]), wrapped=st.booleans(), flow=st.booleans())
def test_what_a_library_wrote_reads_back(saved, rows, indent, wrapped, flow):
    document = {"scenarios": rows} if wrapped else rows
    for name, text in {
        "a.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
        "a.json": json.dumps(document, indent=indent),
        "a.yaml": yaml.safe_dump(document, default_flow_style=flow, sort_keys=False),
    }.items():
        assert repr(list(load(saved(name, text)))) == repr(rows)


@given(
    cells=st.lists(st.tuples(*[st.text("ab ,;\t|\"'\né#", max_size=6)] * 2), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Refund cases"]], [["Refunds", "", ""], ["", "", ""]]]),
)
def test_what_a_spreadsheet_wrote_reads_back(saved, cells, delimiter, quoting, title):
    names, table = ["id", "input", "notes"], [[str(number), *row] for number, row in enumerate(cells)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([*title, names, *table])
    assert list(load(saved("a.csv", text.getvalue()))) == [dict(zip(names, row, strict=True)) for row in table]


@given(written=st.from_regex(r"[0-9+a-zTN][0-9a-fA-Fx_.:+-]{0,6}[0-9a-z]", fullmatch=True))
def test_unquoted_yaml_text_is_never_respelt(saved, written):
    [(_, row)] = scan_rows(saved("a.yaml", f"- answer: {written}"), lambda key: True)
    assert as_text(row["answer"]) == written


@settings(max_examples=400)
@given(
    text=st.text("[]{}\",:;-&*!?|>#<'\\ \t\n\0a1", max_size=30),
    suffix=st.sampled_from(["jsonl", "json", "yaml", "csv"]),
)
def test_any_text_gives_rows_or_a_data_error(saved, text, suffix):
    with suppress(DataError):
        lines = [line for line, _ in scan_rows(saved(f"a.{suffix}", text))]
        assert lines == sorted(lines)
        assert 1 <= lines[0] <= lines[-1] <= text.count("\n") + 2


@settings(max_examples=300)
@given(rows=ROWS, wrapped=st.booleans(), window=st.integers(1, 30), edit=st.tuples(st.integers(0, 60), PUNCTUATION))
def test_a_damaged_json_file_is_read_as_the_library_reads_it(saved, rows, wrapped, window, edit):
    text, (at, put) = json.dumps({"rows": rows} if wrapped else rows), edit
    text = text[: at + 9] + put + text[at + 10 :]
    try:
        parsed = json.loads(text)
    except ValueError as error:
        assume("Extra data" not in str(error))  # objects one after another are rows too
        parsed = None
    with mock.patch.object(json_spans, "_WINDOWS", (window, 10_000)):
        try:
            spans = json_spans.row_spans(Path("a.json"), text, lambda key: False)
        except json.JSONDecodeError:
            assert parsed is None
        else:
            assert [json.loads(text[start:end]) for start, end in spans] == (parsed["rows"] if wrapped else parsed)
