"""Files that can be read in more than one way: each is read rightly, or the run says what settles it."""

import csv
import gzip
import io
import json
import random

import inline
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import kept, rejected, write_jsonl
from reports import Warnings
from staged import format_of, in_blocks, parsed, records, saved

from shardwise.flows import InputError, Recipe, ShardwiseError
from shardwise.flows.observer import Observer
from shardwise.flows.recipe.loading import build_recipe
from shardwise.flows.trial import run_trial
from shardwise.infra import storage
from shardwise.infra.errors import DamagedSource
from shardwise.infra.formats.detect import detect
from shardwise.infra.formats.doubts import Doubt
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.text import plain_text
from shardwise.tasks.read.paths import parallel_warnings
from shardwise.tasks.read.sources import Source
from shardwise.tasks.read.warnings import source_warnings

PAGE = {
    "url": "https://vell.example/a",
    "markdown": "The harbour at Vell was dug in 1821.",
    "links": [{"text": "Home"}, {"text": "Contact"}],
}
QUOTES = 'id\ttext\n1\t"Stop right there\n2\tWe waited.\n3\tand go now"\n4\tThe end.\n'
STORIES = ["Ida had a red ball.\nShe lost it.\nThe end.", "Bo had a cat.\nIt ran off.\nThe end."]
WIKI = "".join(
    f'<doc id="{n}" url="https://x.example/wiki?curid={n}" title="{title}">\n'
    f"{title}\n\nIt eats fish.\n\n</doc>\n"
    for n, title in enumerate(["Otter", "Heron"], 1)
)
SPANISH = "El niño comió mañana"


class Messages(Observer):
    def __init__(self):
        self.notes, self.warnings = [], []

    def note(self, text):
        self.notes.append(text)

    def warn(self, text):
        self.warnings.append(text)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(out):
    """A run of `exact`, which returns what it told the user."""

    def run(*inputs, **settings):
        inline.curate(list(inputs), out, observer=(told := Messages()), **{"steps": "exact", **settings})
        return told

    return run


def warnings_of(path, **options):
    return source_warnings(
        [Source(storage.info(str(path)), format_of(path, **options), ReadOptions(**options))]
    )


def marked(marker):
    return "".join(f"{story}\n{marker}\n" for story in STORIES)


# Objects that hold a list


@pytest.mark.parametrize("indent", [None, 1])
def test_an_object_with_its_own_text_is_the_record(tmp_path, out, run, indent):
    run(saved(tmp_path / "page.json", json.dumps(PAGE, indent=indent)))
    assert kept(out) == [PAGE]


@pytest.mark.parametrize(
    "page",
    [
        {"links": PAGE["links"] * 4000, "markdown": "The text comes after a long list."},
        {"links": PAGE["links"], "images": [{"alt": "a"}], "plain_text": "Two lists."},
        {"code": "def f(): return 1", "tests": [{"text": "f() == 1"}]},
        {"text": "", "links": PAGE["links"]},
    ],
)
def test_other_objects_with_their_own_text(tmp_path, page):
    assert records(saved(tmp_path / "a.json", json.dumps(page, indent=1))) == [page]


@pytest.mark.parametrize(
    "wrapper",
    [
        {"code": 200, "data": PAGE["links"]},
        {"code": "200 OK", "message": "All of the links were found in time.", "data": PAGE["links"]},
        {"code": "OK", "description": "A set of links. " * 20, "data": PAGE["links"]},
        {"conversations": [{"id": 1, "messages": []}, {"id": 2, "messages": []}]},
    ],
)
def test_an_object_with_no_text_of_its_own_is_a_wrapper(tmp_path, wrapper):
    assert records(saved(tmp_path / "a.json", json.dumps(wrapper))) == list(wrapper.values())[-1]


def test_the_text_field_decides_between_record_and_wrapper(tmp_path, out, run):
    run(page := saved(tmp_path / "page.json", json.dumps(PAGE, indent=1)), text_field="text")
    assert kept(out) == PAGE["links"]
    assert records(page, records_key="links") == PAGE["links"]

    story = {"tale": {"words": "The harbour was dug in spring. " * 10}, "links": PAGE["links"]}
    (warning,) = run(saved(page, json.dumps(story))).warnings
    assert "'tale'" in warning
    assert "--text-field" in warning
    assert run(page, read={"records_key": "links"}).warnings == []
    run(page, text_field="tale.words")
    assert kept(out) == [story]


@pytest.mark.parametrize("text", [PAGE["markdown"], "港口是在一八二一年的春天挖成的，船只很晚才来到这里。"])
def test_one_sentence_beside_the_list_gets_a_warning(tmp_path, run, text):
    (warning,) = run(saved(tmp_path / "a.json", json.dumps({"story": text, "links": PAGE["links"]}))).warnings
    assert "'story'" in warning


def test_a_wrapper_may_share_the_first_name_of_a_dotted_text_field(tmp_path, out, run):
    rows = [{"meta": {"body": "a b"}}, {"meta": {"body": "c d"}}]
    run(
        saved(tmp_path / "a.json", json.dumps({"meta": {"version": 1}, "data": rows})), text_field="meta.body"
    )
    assert kept(out) == rows


def test_text_below_a_very_long_list_is_never_dropped_in_silence(tmp_path):
    path = saved(tmp_path / "a.json", json.dumps({"links": [{"text": "x" * 1000}] * 5000, "markdown": "a b"}))
    with pytest.raises(InputError, match=r"'markdown'.*read\.records_key=links"):
        records(path)


# Stray quotes

ROWS = {
    "id,text": "{n},{text}",
    "text,label": "{text},good",
    "label;text;day": "good;{text};2024-01-02",
    "text": "{text}",
}


def with_stray_quotes(header, count, opens, closes):
    texts = {n: f"this is row {n}" for n in range(1, count + 1)}
    texts[opens], texts[closes] = f'"{texts[opens]}', f'{texts[closes]}"'
    return "\n".join([header, *(ROWS[header].format(n=n, text=text) for n, text in texts.items()), ""])


@pytest.mark.parametrize("header", ROWS)
def test_a_quote_that_swallows_thousands_of_rows_stops_the_run_at_its_line(tmp_path, out, run, header):
    source = saved(tmp_path / "a.csv", with_stray_quotes(header, 5303, 301, 5302))
    with pytest.raises(ShardwiseError, match=r"a quote on line 302 .*read\.quoting"):
        run(source)
    assert not (out / "manifest.json").exists()
    assert len(records(source, quoting="none")) == 5303
    assert len(records(source, quoting="double")) == 302


@pytest.mark.parametrize("row", ["{n},well, this is row {n}", "new-{n},this is row {n}"])
def test_swallowed_rows_are_seen_though_they_differ_from_those_above(tmp_path, row):
    lines = [
        "id,text",
        "1,a b",
        "2,c d",
        "3,e f",
        '4,"open',
        *(row.format(n=n) for n in range(200)),
        '9,end"',
    ]
    with pytest.raises(DamagedSource, match="line 5 "):
        records(saved(tmp_path / "a.csv", "\n".join(lines)))


@pytest.mark.parametrize("header", ROWS)
def test_a_quote_that_swallows_a_few_rows_gets_a_warning(tmp_path, header):
    source = saved(tmp_path / "a.csv", with_stray_quotes(header, 30, 11, 13))
    (warning,) = warnings_of(source)
    assert "line 12 " in warning
    assert "read.quoting" in warning
    assert warnings_of(source, quoting="double") == []


def test_quotes_that_are_ordinary_characters_in_tsv_join_no_rows(tmp_path, out, run):
    (warning,) = run(source := saved(tmp_path / "quotes.tsv", QUOTES)).warnings
    assert [row["text"] for row in kept(out)] == [
        '"Stop right there',
        "We waited.",
        'and go now"',
        "The end.",
    ]
    assert "read.quoting" in warning
    assert warnings_of(source, quoting="none") == []

    long = saved(source, with_stray_quotes("id,text", 5303, 301, 5302).replace(",", "\t"))
    assert [row["id"] for row in records(long)] == [str(n) for n in range(1, 5304)]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("columns", [("id", "text"), ("text", "label"), ("label", "text")])
def test_ordinary_cells_of_several_lines_raise_no_doubt(tmp_path, separator, columns):
    texts = [
        "Dear Ann,\nthe boat came, at last.\nYours, Bo",
        "It cost a lot, they said.\nSome 1,000 people came, or more",
        "def f(a,b):\n\treturn g(a,b)\n\nprint(f(1,2))",
        "year,boats\n" + "".join(f"{1800 + n},{n}\n" for n in range(30)),
    ]
    texts = ["A short one", "And one more", "A third", *texts]
    rows = [{"id": str(n), "text": text, "label": "good"} for n, text in enumerate(texts)]
    rows = [{name: row[name] for name in columns} for row in rows]
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows([columns, *(r.values() for r in rows)])
    assert records(source := saved(tmp_path / "a.csv", buffer.getvalue())) == rows
    assert warnings_of(source) == []


@pytest.mark.parametrize(
    ("header", "above", "swallowed"),
    [
        ("text", [], "a row"),
        ("text", ["a row"] * 20, '""'),
        ("text,label", ["a row,good"] * 20, "well, a row,good"),
    ],
)
def test_thousands_of_swallowed_rows_of_any_look_stop_the_run(tmp_path, header, above, swallowed):
    end = header.replace("text", "").replace("label", "good")
    lines = [header, *above, f'"open{end}', *[swallowed] * 2000, f'closed"{end}']
    with pytest.raises(DamagedSource, match=f"line {len(above) + 2} "):
        records(saved(tmp_path / "a.csv", "\n".join(lines)))


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        (["id,text,day", "1,a b,4", '2,"open,5', "3,c d,6", '4 lost comma",7'], 3),
        (["id,text", "1,a b\r", '2,"open', '3,closed"'], 3),
        (["text", "a b", '"c, d"', "e f", '"open', "g h", 'closed"'], 5),
        (["text", *['"two\nlines"'] * 9, '"open', *["a row"] * 2000, 'closed"'], 20),
        (["id,text", *(f'{n},"a b\nc d"' for n in range(200)), '200,"open', "201,a b", '202,closed"'], 402),
    ],
)
def test_swallowed_rows_get_a_warning_among_proper_cells_and_other_damage(tmp_path, lines, line):
    (warning,) = warnings_of(saved(tmp_path / "a.csv", "\n".join(lines)))
    assert f"starts on line {line} " in warning


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("columns", [("text",), ("id", "text"), ("text", "id")])
def test_a_cell_whose_lines_end_unlike_the_rows_is_believed(tmp_path, separator, columns):
    table = "\n".join(f"{n}{separator}this is row {n}" for n in range(21, 1500))
    texts = [*(f"this is row {n}" for n in range(20)), f"this is row 20\n{table}"]
    rows = [{name: {"id": str(n), "text": text}[name] for name in columns} for n, text in enumerate(texts)]
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows([columns, *(r.values() for r in rows)])
    assert records(source := saved(tmp_path / "a.csv", buffer.getvalue())) == rows
    assert warnings_of(source) == []


@pytest.mark.parametrize("separator", ",\t")
def test_a_table_in_a_cell_that_is_numbered_unlike_the_rows_stays_one_record(tmp_path, separator):
    table = "These boats came:" + "".join(f"\n{year}{separator}a boat came" for year in range(1800, 1830))
    content = f'id{separator}text\n1{separator}a b\n2{separator}"{table}"\n'
    assert records(saved(tmp_path / "a.csv", content)) == [
        {"id": "1", "text": "a b"},
        {"id": "2", "text": table},
    ]


@pytest.mark.parametrize(
    "text", ["Dear Ann,\nit came,\nat last.\nYours,\nBo", "It cost a lot.\nSome 1,000 came"]
)
def test_the_commas_of_prose_make_no_rows(tmp_path, text):
    source = saved(tmp_path / "a.csv", f'prompt,response\nWho came?,A boat did\nAnd then?,"{text}"\n')
    assert (records(source)[1]["response"], warnings_of(source)) == (text, [])


def test_rows_after_a_lost_closing_quote_are_put_back(tmp_path):
    source = saved(tmp_path / "a.csv", 'id,text\n1,a b\n2,"two\nlines\n3,c d\n4,"e, f"\n')
    _, broken, *rest = records(source)
    assert (broken.excerpt, rest) == ('2,"two', [{"id": "3", "text": "c d"}, {"id": "4", "text": "e, f"}])
    assert "lines 3 to 4 were rejected as one row" in warnings_of(source)[0]


def test_lines_above_the_header_are_never_passed_over_in_silence(tmp_path, run):
    told = run(source := saved(tmp_path / "a.csv", "A survey of boats\n\nid,text\n1,a b\n"))
    assert f"skipped 2 lines at the top of {source} (read.header_line)" in told.notes
    assert told.warnings == []
    (warning,) = warnings_of(saved(source, "1,a b\n2,c d\nid,text\n3,e f\n"))
    assert "read.header_line=3" in warning


def test_joined_files_may_order_their_columns_differently(tmp_path):
    source = saved(tmp_path / "a.csv", "id,text\n1,a b\n\ufefftext,id\nc d,2\n")
    assert records(source) == [{"id": "1", "text": "a b"}, {"id": "2", "text": "c d"}]


def test_broken_json_that_may_hide_records_gets_a_warning(tmp_path, out, run):
    content = json.dumps([{"text": f"row {n}"} for n in range(9)]).replace('2"', "2").replace('6"', "6")
    (warning,) = run(saved(tmp_path / "a.json", content)).warnings
    assert (len(kept(out)), len(rejected(out))) == (4, 1)
    assert "broken JSON" in warning


# Encodings


def test_a_named_code_page_wins_over_utf8_files_but_the_run_warns(tmp_path, out, run):
    (folder := tmp_path / "in").mkdir()
    saved(folder / "a.txt", SPANISH.encode("cp1252"))
    saved(folder / "b.txt", "only ASCII")
    assert run(folder, read={"encoding": "cp1252"}).warnings == []
    saved(folder / "c.txt", "un café")
    saved(folder / "d.txt", "\ufeffmarked")
    (warning,) = run(folder, read={"encoding": "cp1252"}).warnings
    assert [row["text"] for row in kept(out)] == [SPANISH, "only ASCII", "un cafÃ©", "ï»¿marked"]
    assert "c.txt and 1 other file seems to be UTF-8" in warning
    assert "read.encoding" in warning


def test_utf8_that_shows_late_under_a_named_code_page_gets_the_warning(tmp_path, run):
    source = write_jsonl(tmp_path / "a.jsonl", [*(f"{n:01000}" for n in range(100)), "un café"])
    (warning,) = run(source, read={"encoding": "cp1252"}).warnings
    assert "seems to be UTF-8" in warning


@pytest.mark.parametrize(
    ("saved_as", "named", "warns"),
    [
        ("utf-8", "utf-16", True),
        ("utf-8", "gbk", True),
        *[
            (name, name, False)
            for name in ("utf-8", "utf-16", "utf-16-be", "utf-32", "gbk", "shift_jis", "euc_jp")
        ],
    ],
)
def test_only_a_named_encoding_that_the_file_contradicts_gets_a_warning(tmp_path, saved_as, named, warns):
    source = saved(tmp_path / "a.txt", "日本 中国 山川 大小人口\n".encode(saved_as))
    assert len(warnings_of(source, encoding=named)) == warns


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_json_in_a_code_page_names_the_option_that_reads_it(tmp_path, out, run, name):
    rows = [{"text": "plain"}, {"text": SPANISH}]
    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    content = "\n".join(lines) if name == "a.jsonl" else f"[{','.join(lines)}]"
    (warning,) = run(source := saved(tmp_path / name, content.encode("cp1252"))).warnings
    assert "read.encoding" in warning
    assert (kept(out), rejected(out)[0]["reason"]) == (rows[:1], "invalid UTF-8 (read.encoding)")
    assert run(source, read={"encoding": "cp1252"}).warnings == []
    assert kept(out) == rows


def test_a_first_accent_beyond_what_detection_reads_gets_a_warning(tmp_path, run):
    source = saved(
        tmp_path / "a.txt", b"".join(b"%09999d\n" % n for n in range(450)) + SPANISH.encode("cp1252")
    )
    (warning,) = run(source).warnings
    assert "read.encoding" in warning


# Documents between markers


def test_marker_lines_get_a_warning_until_the_separator_is_named(tmp_path, out, run):
    source = saved(tmp_path / "stories.txt", marked("<|endoftext|>"))
    first = run(source, shard_size=40).warnings
    assert len(first) == 1
    assert "read.text_separator=<|endoftext|>" in first[0]
    assert run(source, pool=(pool := inline.InlinePool())).warnings == first
    assert not pool.ran("unpack")

    assert run(source, read={"text_separator": "<|endoftext|>"}).warnings == []
    assert kept(out) == [{"text": story} for story in STORIES]


def test_a_trial_warns_of_marker_lines(tmp_path, out):
    source = saved(tmp_path / "a.txt", marked("<|endoftext|>"))
    run_trial(Recipe(inputs=[source], output=out, memory="2GB", steps="clean"), None, told := Messages())
    assert sum("read.text_separator" in warning for warning in told.warnings) == 1


@pytest.mark.parametrize(
    "marker",
    [
        *(
            "</s>",
            "[EOS]",
            "<EOD>",
            "<<<END>>>",
            "<\uff5cend\u2581of\u2581sentence\uff5c>",
            "END_OF_DOCUMENT",
        ),
        *("---", "###", "* * *", "- - -", "%", "@@@@", "=" * 100, "=== END ===", "-DOCSTART-", "\f"),
    ],
)
def test_the_option_that_the_warning_spells_splits_at_any_marker(tmp_path, marker):
    source = saved(tmp_path / "a.txt.gz", gzip.compress(marked(marker).replace("\n", "\r\n").encode()))
    (warning,) = warnings_of(source)
    assignment = warning.split("'")[-2]
    options = build_recipe(None, {"inputs": ["a"], "output": "b"}, [assignment]).read
    assert records(source, text_separator=options.text_separator) == [{"text": story} for story in STORIES]


def test_text_without_markers_gets_no_warning_unless_a_separator_is_named(tmp_path):
    source = saved(tmp_path / "a.txt", "Title\n=====\n\n<s> One line </s>\n- item\nIt ends.<|endoftext|>\n")
    assert warnings_of(source) == []
    assert "whole file is one record" in warnings_of(source, text_separator="---")[0]


def test_a_named_token_inside_a_line_gets_a_warning(tmp_path):
    source = saved(tmp_path / "a.txt", "One.\n</s>\nTwo --- or so.</s>\n---\nThree.\n")
    (warning,) = warnings_of(source, text_separator="</s>")
    assert "inside a line" in warning
    assert warnings_of(source, text_separator="---") == []


def test_a_separator_must_be_one_line():
    for separator in ("", "\n\n", "a\nb"):
        with pytest.raises(ValueError, match="text_separator"):
            ReadOptions(text_separator=separator)


def test_any_blocks_give_the_same_documents_and_the_same_doubt():
    for seed in range(200):
        rng = random.Random(seed)
        lines = rng.choices(["", "a", " é b", "--- x", "x" * 30], k=12)
        cuts = sorted(rng.choices(range(13), k=rng.randrange(4)))
        parts = [lines[start:stop] for start, stop in zip([0, *cuts], [*cuts, 12], strict=True)]
        data = "\n".join([line for part in parts for line in [*part, "---"]][:-1]).encode()

        def read(**options):
            return list(plain_text.record_lines("a", in_blocks(data, rng), None, ReadOptions(**options)))  # noqa: B023

        assert (Doubt("markers", "---") in read()) == (len(cuts) > 1), seed
        staged = (
            piece for piece in read(text_separator="---", max_record_size=60) if isinstance(piece, bytes)
        )
        texts = ["\n".join(part).strip("\n") for part in parts if any(part)]
        for text, record in zip(texts, parsed(b"".join(staged)), strict=True):
            if len(text.encode()) > 60:
                assert "read.max_record_size" in record.reason
            elif len(text) < 40:
                assert record == {"text": text}


def test_doc_files_are_read_as_articles(tmp_path, out, run):
    (tmp_path / "wiki/AA").mkdir(parents=True)
    saved(tmp_path / "wiki/AA/wiki_00", WIKI)
    assert run(tmp_path / "wiki").warnings == []
    assert kept(out) == [
        {
            "id": "1",
            "url": "https://x.example/wiki?curid=1",
            "title": "Otter",
            "text": "Otter\n\nIt eats fish.",
        },
        {
            "id": "2",
            "url": "https://x.example/wiki?curid=2",
            "title": "Heron",
            "text": "Heron\n\nIt eats fish.",
        },
    ]


def test_awkward_and_damaged_articles(tmp_path):
    content = '\ufeff<doc id="7" title=""A" &amp; <b>">\r\nWords\r\n</doc>\r\nstray\r\n'
    article, stray = records(saved(tmp_path / "a.xml", content))
    assert (article, stray.excerpt) == ({"id": "7", "title": '"A" & <b>', "text": "Words"}, "stray")
    for damaged, number in (WIKI[:-8], 2), (WIKI.replace("</doc>\n", "", 1), 1):
        with pytest.raises(DamagedSource, match=f"article {number} is cut short"):
            records(saved(tmp_path / "a", damaged))
    assert detect(storage.info(str(tmp_path / "a")), ReadOptions(format="text")).name == "text"


def test_an_xml_file_whose_root_is_doc_stays_skipped(tmp_path, out, run):
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": "a b"}])
    saved(tmp_path / "in/b.xml", '<doc version="1">\n<p>Words</p></doc>\n')
    run(tmp_path / "in")
    assert kept(out) == [{"text": "a b"}]


# What only the paths say


def test_the_sides_of_a_parallel_corpus_get_a_warning(tmp_path, run):
    sides = (
        saved(tmp_path / "train.en", "Yes.\nYes.\nNo.\n"),
        saved(tmp_path / "train.de", "Ja.\nDoch.\nNein.\n"),
    )
    (warning,) = run(*sides, shard_size=20).warnings
    assert f"{sides[0]} and {sides[1]} both have 3 lines" in warning
    saved(sides[1], "Ja.\nNein.\n")
    assert run(*sides).warnings == []


@pytest.mark.parametrize(
    ("names", "warns"),
    [
        ("v7.de-en.de.gz v7.de-en.en.gz", True),
        ("src-train.txt tgt-train.txt", True),
        ("en/dev.txt zh-CN/dev.txt", True),
        ("eng_Latn.dev deu_Latn.dev", True),
        ("corpus.EN corpus.DE", True),
        ("train.zh-Hans train.pt_br", True),
        ("train.article.gz train.summary.gz", True),
        ("questions.txt answers.txt", True),
        ("AA/wiki_00 AB/wiki_00", False),
        ("wiki.valid wiki.test", False),
        ("a.txt b.txt", False),
        ("part_aa part_ab part_ac", False),
        ("part-00.txt part-01.txt", False),
        ("dev.en val.en", False),
    ],
)
def test_only_names_that_differ_by_language_are_sides(names, warns):
    assert len(parallel_warnings([(f"/data/{name}", 1000) for name in names.split()])) == warns


@pytest.mark.parametrize("in_files", [False, True])
def test_a_column_that_only_folders_hold_gets_a_warning(tmp_path, run, in_files):
    for language in ("de", "en"):
        (folder := tmp_path / f"in/lang={language}").mkdir(parents=True)
        columns = {"text": [f"in {language}"]} | ({"lang": [language]} if in_files else {})
        pq.write_table(pa.table(columns), folder / "part-0.parquet")
    warnings = run(tmp_path / "in").warnings
    assert ["The values of lang are only in" in warning for warning in warnings] == (
        [] if in_files else [True]
    )


def test_a_run_for_one_partition_gets_no_warning(tmp_path, run):
    write_jsonl(tmp_path / "in/src-lang=en/a.jsonl", ["a b"])
    assert "The values of src-lang " in run(tmp_path / "in").warnings[0]
    assert run(tmp_path / "in/src-lang=en").warnings == []


def test_a_run_names_the_splits_that_it_merges(tmp_path, run):
    for split in ("train", "test"):
        write_jsonl(tmp_path / f"in/{split}.jsonl", [split])
    (warning,) = run(tmp_path / "in").warnings
    assert "the splits test and train" in warning


def test_a_few_documents_named_like_splits_get_no_warning(tmp_path, run):
    for name in ["how-to-train-a-dog", "blood-test", *"abcdefgh"]:
        write_jsonl(tmp_path / f"in/{name}.jsonl", [name])
    assert run(tmp_path / "in").warnings == []


def test_warnings_about_benchmarks_name_their_own_options(tmp_path):
    source = saved(tmp_path / "quotes.tsv", QUOTES)
    (warning,) = source_warnings(
        [Source(storage.info(str(source)), format_of(source), ReadOptions())], "step.read"
    )
    assert "--set step.read.quoting=none" in warning


def test_only_a_header_in_another_order_is_warned_of(tmp_path):
    same = saved(tmp_path / "same.csv", "input,output\nhot,cold\ninput,output\nup,down\n")
    other = saved(tmp_path / "other.csv", "input,output\nhot,cold\noutput,input\nup,down\n")
    assert warnings_of(same) == []
    (warning,) = warnings_of(other)
    assert "another order" in warning
    assert "read.columns" in warning


@pytest.mark.parametrize(
    ("field", "advice"),
    [("Key", "Did you mean 'key'?"), ("uuid", "Check --id-field."), ("key", None), ("id", None)],
)
def test_an_id_field_that_the_user_names_and_no_record_has_gets_a_warning(tmp_path, field, advice):
    (source := tmp_path / "in.jsonl").write_text('{"text": "one"}\n{"key": 2, "text": "two"}\n')
    inline.curate([source], tmp_path / "out", observer=(warnings := Warnings()), id_field=field)
    problem = (
        f"The id field {field!r} is not in the first 2 records, so the audit names them as SOURCE:RECORD."
    )
    assert warnings == ([f"{problem} {advice}"] if advice else [])
