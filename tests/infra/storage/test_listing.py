import json
import os

import pytest

from shardwise.infra import storage
from shardwise.infra.errors import InputError
from shardwise.infra.storage.listing import list_inputs


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*paths, content="{}\n"):
    for path in paths:
        storage.write_bytes(os.path.abspath(path), content.encode())


def found(*inputs, exclude=()):
    return [os.path.relpath(file.info.uri) for file in list_inputs(inputs, exclude).files]


def test_order_is_as_given_then_by_name():
    make("z.jsonl", "d/b.jsonl", "d/a/x.csv", "d/a.jsonl")
    assert found("z.jsonl", "d") == ["z.jsonl", "d/a.jsonl", "d/a/x.csv", "d/b.jsonl"]


def test_a_file_reached_twice_counts_once_and_is_named_if_ever_named():
    make("d/a.jsonl", "d/b.jsonl")
    os.symlink("d/b.jsonl", "link.jsonl")
    files = list_inputs(["d", "link.jsonl", "d/*"], []).files
    assert [(os.path.relpath(f.info.uri), f.named) for f in files] == [
        ("d/a.jsonl", False),
        ("d/b.jsonl", True),
    ]


@pytest.mark.parametrize("given", ["d", "d/**", "d/**/*.jsonl"])
def test_links_are_followed_without_looping(given):
    make("d/a.jsonl", "elsewhere/b.jsonl")
    os.symlink("../elsewhere", "d/more")
    os.symlink("../d", "elsewhere/back")
    assert found(given) == ["d/a.jsonl", "d/more/b.jsonl"]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("d/*.jsonl", ["d/a.jsonl"]),
        ("d/**/*.jsonl", ["d/a.jsonl", "d/e/b.jsonl", "d/e/f/c.jsonl"]),
        ("d/?/[ab].*", ["d/e/b.jsonl"]),
        ("d/e*", ["d/e/b.jsonl", "d/e/f/c.jsonl"]),
        ("d/*/README", ["d/e/README"]),
        ("d/.*", ["d/.h.jsonl"]),
    ],
)
def test_globs(glob, expected):
    make("d/a.jsonl", "d/.h.jsonl", "d/e/b.jsonl", "d/e/README", "d/e/f/c.jsonl")
    assert found(glob) == expected


def test_existing_names_with_glob_characters_mean_themselves():
    make("a[1].jsonl", "a1.jsonl", "d[2]/b.jsonl", "d2/c.jsonl")
    assert found("a[1].jsonl", "d[2]/*.jsonl") == ["a[1].jsonl", "d[2]/b.jsonl"]


def test_what_is_not_data_is_skipped_and_listed():
    others = ["README.md", "LICENSE", "_SUCCESS", ".DS_Store", "recipe.yaml", "notes.md", "a.csv~", "~$a.csv"]
    data = ["_part.jsonl", "licenses.csv", "readme_corpus.jsonl"]
    make(*(f"d/{name}" for name in [*others, *data, ".git/config"]))
    os.mkfifo("d/pipe")
    assert found("d") == [f"d/{name}" for name in data]
    skipped = {os.path.basename(item.uri) for item in list_inputs(["d"], []).skipped}
    assert skipped == {*others, ".git", "pipe"}


def test_a_named_file_is_never_skipped():
    make("d/README.md", "d/a.jsonl")
    listing = list_inputs(["d", "d/README.md"], [])
    assert (len(listing.files), listing.skipped) == (2, [])


def test_markdown_alone_is_data():
    make("d/README.md", "d/a.md")
    assert found("d") == ["d/a.md"]


def test_the_output_is_never_an_input():
    make("d/a.jsonl", "d/out/data/b.jsonl", "d/outer/c.jsonl")
    os.symlink("out/data", "d/link")
    for given in ("d", "d/**/*.jsonl"):
        assert found(given, exclude=["d/out"]) == ["d/a.jsonl", "d/outer/c.jsonl"]
    with pytest.raises(InputError, match="output or work folder"):
        found("d/link/b.jsonl", exclude=["d/out"])


def test_another_runs_output_means_its_data():
    make("old/data/a.jsonl", "old/rejected/b.jsonl", "old/report.html")
    make("old/manifest.json", content=json.dumps({"format_version": 1, "data": [{"path": "data/a.jsonl"}]}))
    assert found("old") == ["old/data/a.jsonl"]
    os.remove("old/data/a.jsonl")
    with pytest.raises(InputError, match=r"a\.jsonl is missing"):
        found("old")


def test_a_saved_dataset_means_the_files_in_its_state():
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"text": ["a", "b"]})
    datasets.DatasetDict(train=rows, test=rows).save_to_disk("d")
    make("d/train/cache-1234.arrow")
    assert found("d") == [f"d/{split}/data-00000-of-00001.arrow" for split in ("test", "train")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("nowhere.jsonl", "nowhere.jsonl does not exist"),
        ("*.csv", r"No data files.*\*\.csv"),
        ("d", r"No data files.*README \(documentation\)"),
        ("pipe", "is a pipe"),
        ("e", "gone is a link to nothing"),
        ("", "is empty"),
    ],
)
def test_unusable_inputs_are_named(given, message):
    make("d/README", "e/a.jsonl")
    os.mkfifo("pipe")
    os.symlink("nowhere", "e/gone")
    with pytest.raises(InputError, match=message):
        found(given)


def test_a_link_that_leads_through_a_file_does_not_hide_its_folder():
    make("d/a.jsonl", "d/sub/b.jsonl")
    os.symlink("b.jsonl/nothing", "d/sub/.link")
    assert found("d") == ["d/a.jsonl", "d/sub/b.jsonl"]
    os.rename("d/sub/.link", "d/sub/link")
    with pytest.raises(InputError, match="link is a link to nothing"):
        found("d")


def test_an_unreadable_folder_is_not_taken_for_an_empty_one(monkeypatch):
    make("d/a.jsonl", "d/locked/b.jsonl")
    scandir = os.scandir

    def refuse(path):
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        with pytest.raises(InputError, match="locked: Permission denied"):
            found("d")
