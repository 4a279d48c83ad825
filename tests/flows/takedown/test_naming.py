"""Which records a takedown takes, and what the commands say."""

import os
import subprocess
import sys
from pathlib import Path

import corpora
import pytest
from leaks import files_under, holders, near, text
from places import Project

from shardwise.flows import InputError, ShardwiseError
from shardwise.flows.cli.log import show_log
from shardwise.flows.cli.remove import read_names, remove_records
from shardwise.flows.cli.why import show_why
from shardwise.infra.output.folder import Output

SECRET = text("secret")


@pytest.fixture
def project(project):
    pages = [
        ("1", SECRET, "/secret"),
        ("2", text(2), "/news"),
        ("3", text(3), "/news"),
        ("é4", text(4), "/News"),
    ]
    project.write(
        "a.jsonl", [{"id": id, "text": t, "url": f"https://a.example{path}"} for id, t, path in pages]
    )
    project.write("b.jsonl", [{"id": "1", "text": near(SECRET)}, {"id": "2", "text": text(5)}])
    project.run(steps="exact,fuzzy")
    return project


def texts(project):
    return [record["text"] for record in project.records()]


@pytest.mark.parametrize(
    ("names", "problem"),
    [
        (["3", "nobody"], "has no record 'nobody', so nothing was taken down"),
        (["3", "a.jsonl:9"], "has no record 'a.jsonl:9'"),
        (["https://a.example/"], "A URL is looked for only among the published records"),
        (["3", "2"], r"'2' stands for 2 records with different texts.*a\.jsonl:2, .*b\.jsonl:2"),
        ([], "No record was named"),
    ],
)
def test_a_name_that_is_unknown_or_unclear_changes_nothing(project, names, problem):
    before = files_under(project.out)
    with pytest.raises(InputError, match=problem):
        remove_records(project.out, names, None)
    assert files_under(project.out) == before


def test_ids_places_and_urls(project, capsys):
    assert len(project.remove("1").rows) == 2  # Copies may share an id.
    project.remove("b.jsonl:2")
    show_why(project.out, "http://www.A.example/news/#top")
    assert capsys.readouterr().out.count("was kept") == 2
    project.remove("http://www.A.example/news/#top")
    assert (texts(project), project.problems()) == ([text(4)], [])

    names = ["1", "b.jsonl:2", "https://a.example/news"]
    before = files_under(project.out)
    assert project.remove(*names).already == names
    assert files_under(project.out) == before
    for name in names:
        show_why(project.out, name)
        lines = list(filter(None, capsys.readouterr().out.splitlines()))
        assert all("was taken down" in line for line in lines)


def test_why_and_log_tell_of_it_after_the_record_has_left_its_source(project, capsys):
    project.remove("3")
    project.write("a.jsonl", ["new"])
    project.run(steps="exact,fuzzy")
    show_why(project.out, "3")
    assert capsys.readouterr().out.startswith(f"3 ({project.source('a.jsonl')}:3) was taken down")
    show_log(project.out)
    printed = capsys.readouterr().out
    assert "Run 2 (shardwise remove) at " in printed
    assert "took down 1 record and so dropped 1, which left 4 in the output." in printed


def test_other_duplicates_of_a_reference_stay(project, tmp_path):
    words = text("long", 300).split()
    reference = corpora.write_jsonl(tmp_path / "test.jsonl", [" ".join(words[20:280])], "test")
    project.write(
        "c.jsonl",
        [{"id": "left", "text": " ".join(words[:260])}, {"id": "right", "text": " ".join(words[40:])}],
    )
    project.run(steps="exact,fuzzy", references=[reference])
    outcome = project.remove("left")
    assert [(row["id"], row["twin_id"]) for row in outcome.rows] == [("left", "test0")]
    assert outcome.manifest.steps[1].tally == {"duplicates of references": 1}


def test_it_refuses_an_output_that_is_in_use_damaged_or_absent(project, tmp_path):
    with Output(project.out).claim(), pytest.raises(InputError, match="Another run is using"):
        project.remove("3")
    with pytest.raises(InputError, match="no run has finished there"):
        remove_records(str(tmp_path / "typo"), ["3"], None)
    assert not (tmp_path / "typo").exists()
    data = next(Path(project.out, "data").iterdir())
    data.write_bytes(data.read_bytes().replace(b"w", b"x", 1))
    with pytest.raises(ShardwiseError, match="is missing or damaged, so nothing was taken down"):
        project.remove("3")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(tmp_path, encoding):
    (file := tmp_path / "list.txt").write_bytes(
        ' é 1\t\r\n\r\n"a,""b"""\r\n  \n\ufeffhttps://a.example/\xa0'.encode(encoding)
    )
    assert read_names(str(file)) == ["é 1", 'a,"b"', "https://a.example/"]


def test_the_command_needs_neither_prefect_nor_a_locale(project, tmp_path):
    (tmp_path / "list.txt").write_text("https://a.example/secret\n")
    code = "import sys; sys.modules['prefect'] = None; from shardwise.flows.cli import main; main()"
    command = [sys.executable, "-c", code, "remove", "../out", "é4", "--from", "../list.txt"]
    in_ascii = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=tmp_path / "raw", env=in_ascii, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Took down 3 records, copies included. That dropped 2 and left 3 in the output." in done.stdout
    assert holders(project.out, SECRET) == []


def test_a_fragment_may_be_all_that_tells_records_apart(project):
    topics = [{"id": f"t{n}", "url": f"https://b.example/#!topic/{n}"} for n in range(2)]
    parts = [{"id": f"https://c.example/#{n}", "url": "https://c.example/"} for n in range(2)]
    project.write("c.jsonl", [record | {"text": text(record["id"])} for record in topics + parts])
    project.run(steps="exact,fuzzy")
    outcome = project.remove("https://b.example/#!topic/1", "https://c.example/#1")
    assert [row["id"] for row in outcome.rows] == ["t1", "https://c.example/#1"]


def test_an_old_list_never_takes_the_record_that_has_moved_into_a_place(project, tmp_path, capsys):
    (file := tmp_path / "list.txt").write_text("b.jsonl:2\na.jsonl:3\n")
    remove_records(project.out, [], str(file))
    project.write("a.jsonl", ["first", "second", "third"])
    os.remove(project.source("b.jsonl"))
    project.run(steps="exact,fuzzy", forget_missing=True)
    with pytest.raises(InputError, match=r"The list has 'a\.jsonl:3', where a record was taken down before"):
        remove_records(project.out, [], str(file))
    remove_records(project.out, ["a.jsonl:3"], str(file))
    assert project.ids() == ["first", "second"]
    assert "Taken down before: b.jsonl:2." in capsys.readouterr().out
    show_why(project.out, "b.jsonl:2")
    assert "was taken down" in capsys.readouterr().out


@pytest.mark.parametrize(("threshold", "left"), [(1, 11), (0.8, 0)])
def test_many_near_copies_go_only_with_a_threshold(tmp_path, threshold, left):
    project, template = Project(tmp_path / "templated"), text("template", 800)
    project.write("a.jsonl", [{"id": n, "text": f"{template} w{n % 12}"} for n in range(13)])
    project.run(steps=[])
    with pytest.raises(InputError, match="11 other published records are near copies"):
        project.remove("0")
    remove_records(project.out, ["0"], None, threshold)
    assert len(project.ids()) == project.run(steps=[]).counts.kept == left
