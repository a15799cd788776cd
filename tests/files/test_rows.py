import subprocess
import sys
import tracemalloc

import pytest

from sparring.core.errors import DataError
from sparring.files import json_spans, limits
from sparring.files.load import load
from sparring.files.rows import read_rows, scan_rows

ROWS = [{"id": "007", "input": 'Say "café", twice'}, {"id": "b", "input": "two\nlines"}]
JSONL = '{"id": "007", "input": "Say \\"café\\", twice"}\n{"id": "b", "input": "two\\nlines"}\n'
JSON = "[\n" + JSONL.replace("}\n{", "},\n{") + "]\n"
YAML = '- id: 007\n  input: Say "café", twice\n- id: b\n  input: |-\n    two\n    lines\n'
CSV = 'id,input\n007,"Say ""café"", twice"\nb,"two\nlines"\n'
SAMPLES = {"a.jsonl": JSONL, "a.json": JSON, "a.yaml": YAML, "a.csv": CSV}


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


def refusal(path):
    with pytest.raises(DataError) as caught:
        list(read_rows(path))
    return str(caught.value).removeprefix(str(path))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: f"\n\n{text}\n  \n",
        str.rstrip,
    ],
)
def test_every_format_survives_how_it_was_saved(saved, name, change):
    assert list(load(saved(name.upper(), change(SAMPLES[name])))) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.jsonl", "\n" + JSONL.replace("}\n", "}\n\n"), [2, 4]),
        ("a.json", JSON, [2, 3]),
        ("a.json", f'{{"tags": ["x"],\n"Scenarios": {JSON}, "name": "n"}}', [3, 4]),
        ("a.json", JSONL, [1, 2]),
        ("a.yaml", YAML, [1, 3]),
        ("a.yml", f"# note\nname: n\ncases:\n{YAML}", [4, 6]),
        ("a.yaml", '---\nid: 007\ninput: Say "café", twice\n---\nid: b\ninput: "two\\nlines"\n---\n', [2, 5]),
        ("a.csv", CSV, [2, 3]),
        ("a.csv", 'id;input\n007;"Say ""café"", twice"\nb;"two\nlines"\n', [2, 3]),
        ("a.csv", 'sep=;\nid;input\n007;"Say ""café"", twice"\nb;"two\nlines"\n', [3, 4]),
        ("a.csv", 'Refunds, May\nid;input\n007;"Say ""café"", twice"\nb;"two\nlines"\n', [3, 4]),
        ("a.tsv", 'id\tinput\n007\tSay "café", twice\nb\t"two\nlines"\n', [2, 3]),
        ("a.csv", 'id, input\n007, "Say ""café"", twice"\nb, "two\nlines"\n', [2, 3]),
        ("a.csv", f"Refunds,\n,\n{CSV},\n", [4, 5]),
        ("a.csv", f"Refund cases\n{CSV}", [3, 4]),
        ("a.csv", f"# exported on Monday, by hand\n{CSV}", [3, 4]),
        ("a.csv", ',id,input,\n,007,"Say ""café"", twice",\n,b,"two\nlines",\n', [2, 3]),
        ("a.csv", CSV.replace("\nb,", "\nid,input\nb,"), [2, 4]),
    ],
)
def test_layouts_give_the_same_rows_and_their_lines(saved, name, text, lines):
    assert list(read_rows(saved(name, text))) == list(zip(lines, ROWS, strict=True))


def test_a_csv_column_is_found_in_any_case_or_spacing(saved):
    [row] = load(saved("a.csv", "ID, Expected Response ,Notes\n7,yes\n"))
    assert row == {"ID": "7", "Expected Response": "yes", "Notes": ""}
    assert (row["expected_response"], row.get("id"), row.get("input"), "notes" in row) == ("yes", "7", None, True)
    with pytest.raises(KeyError):
        row["input"]


def test_a_single_column_keeps_its_semicolons(saved):
    assert list(load(saved("a.csv", "input\nred;green\nblue\n"))) == [{"input": "red;green"}, {"input": "blue"}]


@pytest.mark.parametrize(
    "written",
    ["no", "Yes", "on", "007", "1.10", "2024-05-20", "12:30", "1_000", "0x1F", "1e3", "+44", ".inf", "NULL", "="],
)
def test_yaml_text_stays_as_written(saved, written):
    assert list(load(saved("a.yaml", f"- {written}: {written}"))) == [{written: written}]


def test_yaml_data_keeps_its_type(saved):
    [row] = load(saved("a.yaml", "- [3, -1.5, 1.0e-05, true, False, null, ~, '3', !!float 1.10, !!str 4]"))
    assert repr(row) == "[3, -1.5, 1e-05, True, False, None, None, '3', 1.1, '4']"


def test_yaml_keeps_a_booleans_spelling_where_text_is_meant(saved):
    path = saved("a.yaml", "- {answer: True, flag: True}")
    assert list(scan_rows(path, "answer".__eq__)) == [(1, {"answer": "True", "flag": True})]


def test_yaml_aliases_merge_and_share_nothing(saved):
    one, two = load(saved("a.yaml", "base: &b {tags: [x], n: 1}\ncases:\n- {<<: *b, n: 2}\n- *b # the same\n"))
    one["tags"].append("y")
    assert (one, two) == ({"tags": ["x", "y"], "n": 2}, {"tags": ["x"], "n": 1})


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
TOWER = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(120))

REFUSED = [
    ("a.jsonl", '{"a": 1}\n{"a": {"b": 1, "b": 2}}', ":2: the key 'b' appears twice"),
    ("a.json", '[\n{"a": 1, "a": 2}]', ":2: the key 'a' appears twice"),
    ("a.json", '{"scenarios": [1], "scenarios": [2]}', "could hold the rows"),
    ("a.yaml", "- a: 1\n  a: 2", ":2: the key 'a' appears twice"),
    ("a.csv", "a,b,a\n1,2,3", ":1: two columns are named 'a'"),
    ("a.jsonl", '{"a": 1,}', "Remove the comma"),
    ("a.json", '[{"a": 1},\n]', "Remove the comma"),
    ("a.jsonl", "{'a': 1}", "straight double quotes"),
    ("a.jsonl", '{"a": None}', "true, false and null"),
    (
        "a.jsonl",
        '// note\n{"a": 1}',
        ":1: invalid JSON at column 1, near '// note': Expecting value. JSON has no comments",
    ),
    ("a.jsonl", '{"a": 1}\n{"a": [1', ":2: the JSON ends too soon"),
    ("a.jsonl", '{"a": 1} {"a": 2}', "follows the row"),
    ("a.jsonl", JSON, "Name this file .json"),
    ("a.jsonl", '{"a": ' + "9" * 5000 + "}", "too many digits"),
    ("a.csv", f"```csv\n{CSV}```", ":1: this is a Markdown code fence"),
    ("a.csv", "input\nHello, world\nHi, there", ':2: the cell " world" has no column name'),
    ("a.csv", 'a,b\n1,"open\n2,3\n', ":2: invalid CSV"),
    ("a.csv", "a,b\n", "no rows"),
    ("a.csv", CSV.encode("cp1252"), "Save it as UTF-8"),
    ("a.csv", CSV.encode("utf-16"), "Save it as UTF-8"),
    ("a.csv", "a,b\n1,2".encode("utf-16-le"), "Save the file as CSV UTF-8"),
    ("a.yaml", "- id: é😀\n  input: Where is order #1042?", ":2: YAML drops '#1042?' as a comment"),
    ("a.yaml", "- input: #1042 is late", ":1: YAML drops '#1042 is late' as a comment"),
    ("a.yaml", "- input: Note: this", "quote text"),
    ("a.yaml", "- a:\n\t- b", "not tabs"),
    ("a.yaml", "- a:\xa0x\n  b: y", "no-break spaces"),
    ("a.yaml", "- input: {{name}}", "a key must be text"),
    ("a.yaml", "- input: !important now", "can't be read with the tag !important"),
    ("a.yaml", "- !!python/object/apply:builtins.print [x]", "isn't plain data"),
    ("a.yaml", "- &a [*a]", "names no anchor"),
    ("a.yaml", "- a: \x01", "invalid YAML"),
    ("a.yaml", BOMB, "aliases repeat more than 2,000,000 values"),
    ("a.yaml", f"- [&a {'x' * 100_000}, {'*a, ' * 300}]", "longer than 20,000,000"),
    ("a.yaml", TOWER, "nested more than 100"),
    *[(name, "[" * 100_000 + "]" * 100_000, "nested more than 100") for name in ("a.jsonl", "a.json", "a.yaml")],
    *[(name, " \n", "no rows") for name in SAMPLES],
    ("a.xlsx", "PK", "Save or rename"),
]


@pytest.mark.parametrize(("name", "text", "said"), REFUSED, ids=[f"{name} {said}" for name, _, said in REFUSED])
def test_a_refusal_names_its_cause(saved, name, text, said):
    assert said in refusal(saved(name, text))


@pytest.mark.parametrize(
    ("name", "layout"), [("a.jsonl", "{}"), ("a.json", '{{"rows": [{}]}}'), ("a.yaml", "rows: [{}]")]
)
def test_nesting_is_limited_at_the_stated_depth(saved, name, layout):
    assert len(list(load(saved(name, layout.format("[" * 100 + "]" * 100))))) == 1
    assert "nested more than 100" in refusal(saved(name, layout.format("[" * 101 + "]" * 101)))


@pytest.mark.parametrize(
    ("name", "layout"), [("a.jsonl", '\n"{}"'), ("a.json", '[\n"{}"]'), ("a.yaml", "\n- {}"), ("a.csv", "a\n{}")]
)
def test_a_row_is_limited_at_the_stated_size(saved, name, layout):
    assert len(list(load(saved(name, layout.format("x" * (limits.MAX_ROW_CHARACTERS - 2)))))) == 1
    assert ":2: this row is longer" in refusal(saved(name, layout.format("x" * (limits.MAX_ROW_CHARACTERS + 2))))


def test_a_huge_document_is_refused_unread(saved):
    path = saved("a.json", "[")
    with path.open("r+b") as file:
        file.truncate(limits.MAX_DOCUMENT_BYTES + 1)
    assert "Save it as JSONL" in refusal(path)


@pytest.mark.parametrize(("name", "line"), [("a.jsonl", '{"input": "%s"}\n'), ("a.csv", "1,%s\n")])
def test_lines_are_streamed(saved, name, line):
    rows = load(saved(name, "id,input\n" * name.endswith("csv") + line % ("x" * 1000) * 10_000))
    tracemalloc.start()
    try:
        assert sum(1 for _ in rows) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_load_starts_at_the_calling_file_and_imports_no_other_parser(project):
    project.write("evals/data/a.jsonl", '{"a": 1}')
    script = project.write(
        "evals/use.py",
        """
        import sys
        from sparring.files.load import load

        rows = load("data/a.jsonl")
        print(list(rows), list(rows), {"yaml", "csv"} & set(sys.modules))
        load("evals/data/a.jsonl")
        """,
    )
    done = subprocess.run([sys.executable, script], cwd=project.root, capture_output=True, text=True)
    assert done.stdout == "[{'a': 1}] [{'a': 1}] set()\n"
    assert "A relative path starts at the calling file: use 'data/a.jsonl'." in done.stderr


def test_an_oversized_json_row_is_refused_without_being_built(saved, monkeypatch):
    monkeypatch.setattr(json_spans, "_WINDOWS", (100, 10_000))
    path = saved("a.json", '{"cases": [{"input": 1},\n{"input": [' + "[]," * 500_000 + "1]}]}")
    tracemalloc.start()
    try:
        assert ":2: this row is longer" in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 5 * path.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("limit", "text", "said"),
    [
        ("MAX_YAML_VALUES", "- input: [{}]\n- input: [a, b]", ":1: this row holds more than"),
        ("MAX_ALIASED_CHARACTERS", "- input: &a '{}'\n- input: *a", ":2: this file's aliases repeat"),
    ],
)
def test_yaml_limits(saved, monkeypatch, limit, text, said):
    monkeypatch.setattr(limits, limit, 20)
    assert len(list(load(saved("a.yaml", text.format("a," * 8))))) == 2
    assert said in refusal(saved("a.yaml", text.format("a," * 30)))


def test_empty_columns_at_the_end_dont_count_towards_the_limit(saved):
    empty = "," * limits.MAX_COLUMNS
    assert list(load(saved("a.csv", f"id,input{empty}\n1,a\n"))) == [{"id": "1", "input": "a"}]
    assert "more than 20,000 columns" in refusal(saved("a.csv", f"id{empty}input\n1,a\n"))
