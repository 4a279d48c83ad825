import csv
import io
import random

import pytest
from staged import in_blocks, parsed, records, saved

from shardwise.infra.errors import DamagedSource, InputError
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.text.csv_layout import CsvLayout
from shardwise.infra.formats.text.delimited import record_lines

ROWS = [["00042", 'She said "no", twice; café', "2.0"], ["2", "two\nlines | here", ""], ["3", " a b ", "NA"]]


def written(rows, separator=",", **dialect):
    csv.writer(buffer := io.StringIO(), delimiter=separator, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    return lambda content, **options: records(saved(tmp_path / "a.csv", content), **options)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("name", ["text", "abstract"])
@pytest.mark.parametrize(
    "above",
    [[], [["Survey"]], [["Survey, 2024; final", "", ""], []], [["Exported", "2024-01-01"], ["Notes"]]],
)
def test_separators_and_titles(read, separator, name, above):
    header = ["id", name, "score"]
    expected = [dict(zip(header, row, strict=True)) for row in ROWS]
    assert read(written([*above, header, *ROWS], separator)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "id,text\r1,é b\r2,c d",
        "sep=^\r\nid^text\r\n1^é b\r\n2^c d\r\n",
        "id\ttext\r\n1\té b\r\n2\tc d\r\n".encode("utf-16"),
        'id, text\n1, "é b"\n2, c d\n',
        "\n id ,text,,\n1,é b,,\n,,,\n\n2,c d,,\n",
        "id,text\n1,é b,\n2,c d,\n",
        ",,\n,id,text\n,1,é b\n,2,c d\n",
        "Source,Survey\nid,text\n1,é b\n2,c d\n",
        '\ufeff"id","text"\n1,é b\n\ufeff"id","text"\n2,c d\n',
    ],
)
def test_ways_of_saving(read, content):
    assert read(content) == [{"id": "1", "text": "é b"}, {"id": "2", "text": "c d"}]


def test_windows_1252(read):
    assert read("id,text\n1,un café noir\n".encode("cp1252")) == [{"id": "1", "text": "un café noir"}]


@pytest.mark.parametrize("name", ["text", "abstract"])
def test_one_column_keeps_its_commas(read, name):
    texts = ["Hello, world", "Goodbye, all", "Well, then", "a, b"]
    assert read(f'{name}\nHello, world\nGoodbye, all\nWell, then\n"a, b"\n') == [{name: t} for t in texts]


def test_a_value_that_spells_a_usual_name_is_no_header(read):
    assert read("word,kind\ntext,noun\nrun,verb\n")[0] == {"word": "text", "kind": "noun"}


def test_unnamed_and_repeated_columns_lose_nothing(read):
    assert read(",text,text\n0,a,b\n") == [{"column_1": "0", "text": "a", "text_3": "b"}]


def test_long_cells(read):
    text = "many, words\n" * 30_000
    assert read(written([["id", "text"], ["1", text]])) == [{"id": "1", "text": text}]


def test_quotes_in_unquoted_tsv_stay(read):
    texts = ['"Hello" she said', '"unclosed', "plain", 'closed"', '"whole"']
    assert read("id\ttext\n" + "".join(f"1\t{t}\n" for t in texts)) == [{"id": "1", "text": t} for t in texts]


@pytest.mark.parametrize("before", [0, 20_000])
def test_a_stray_quote_in_tsv_swallows_no_rows(read, before):
    found = read("id\ttext\n" + "0\ta b\n" * before + '1\t"open\n2\tb\n3\tc\n')
    assert [record["text"] for record in found[before:]] == ['"open', "b", "c"]


def test_backslashed_quotes(read):
    found = read('id,text\n1,"say \\"hi\\", then"\n2,C:\\temp\n')
    assert [record["text"] for record in found] == ['say "hi", then', "C:\\temp"]


def test_bad_rows_are_rejected_in_their_place(read):
    content = 'id,text\n1,a,b\n2,"open\n3,é\n4,"d"\n5,'.encode() + b"\xff\n6\n"
    many, quote, third, fourth, invalid, short = read(content, encoding="utf-8")
    assert (many.reason, many.excerpt) == ("more cells than the 2 columns", "1,a,b")
    assert (quote.excerpt, third["text"], fourth["text"], short) == ('2,"open', "é", "d", {"id": "6"})
    assert "read.encoding" in invalid.reason


@pytest.mark.parametrize("limit", [10, 1000])
@pytest.mark.parametrize("separator", ",\t")
def test_an_unclosed_quote_is_damage(read, limit, separator):
    with pytest.raises(DamagedSource, match="line 3 is never closed"):
        read('id,text\n1,a\n2,"cut short\nhere'.replace(",", separator), max_record_size=limit)


def test_an_ambiguous_separator_needs_a_choice(read):
    with pytest.raises(InputError, match=r"read\.separator"):
        read("a,b;c\n1,2;3\n")
    assert read("a,b;c\n1,2;3\n", separator="semicolon") == [{"a,b": "1,2", "c": "3"}]


def test_a_file_without_a_header_needs_columns(read):
    content = "1,the first of several sentences\n2,another\n"
    with pytest.raises(InputError, match=r"read\.columns"):
        read(content)
    assert [record["id"] for record in read(content, columns=["id", "text"])] == ["1", "2"]


def test_the_header_line_can_be_given(read):
    assert read("a,b\nc,d\n1,2\n", header_line=2) == [{"c": "1", "d": "2"}]


def test_any_blocks_give_the_rows_that_were_written():
    for seed in range(300):
        rng = random.Random(seed)
        separator = rng.choice(",\t")
        rows = [[str(n), "".join(rng.choices('ab ",\t\né', k=rng.choice([0, 5, 60])))] for n in range(5)]
        content = "Title\n" + written([["id", "text"], *rows], separator, lineterminator="\n")
        layout, options = (
            CsvLayout(separator, lines_above=1),
            ReadOptions(max_record_size=40, quoting="double"),
        )
        found = parsed(b"".join(record_lines("a", in_blocks(content.encode(), rng), layout, options)))
        for (number, text), record in zip(rows, found, strict=True):
            if len(text) == 60:
                assert "read.max_record_size" in record.reason
            else:
                assert record == {"id": number, "text": text}
