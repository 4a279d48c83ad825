"""The commands of docs/crawl.md, with a tiny classifier and tokenizer in place of those that it names."""

import gzip
import json
import random
import re
import subprocess
from pathlib import Path

from classifiers import LID
from corpora import kept, removed
from crawls import page, response, warc_record
from usage import SHARDWISE
from vocabularies import byte_level, save

GUIDE = Path(__file__).parents[2] / "docs/crawl.md"
THINGS = "harbour garden village library market bridge forest school river station museum orchard".split()  # noqa: SIM905
PEOPLE = "neighbours children farmers teachers sailors painters visitors doctors builders".split()  # noqa: SIM905
DEEDS = "walked to,talked about,looked after,wrote of,returned to,worried about,argued over".split(",")  # noqa: SIM905


def paragraph(seed, sentences=12):
    rng = random.Random(seed)

    def clause():
        return f"{rng.choice(PEOPLE)} {rng.choice(DEEDS)} the {rng.choice(THINGS)}"

    joints = ["and then", "while some", "because those", "although many", "before other", "so that"]
    return " ".join(f"{clause().capitalize()} {rng.choice(joints)} {clause()}." for _ in range(sentences))


def write_crawl(folder, notice):
    german = "Die Nachbarn gingen am Morgen zum Hafen, und die Kinder blieben lange im Garten. " * 9
    pages = [
        ("news.example/0", f"{paragraph(0)}</p><p>{notice}"),
        ("news.example/1", f"{paragraph(1)} Write to ann@mail.org today.</p><p>{notice}"),
        ("www.casino.example/", paragraph(2)),
        ("forum.example/users/ann", paragraph(3)),
        ("forum.example/topics/1", paragraph(4)),
        ("mirror.example/1", paragraph(4)),
        ("zeitung.example/", german),
        ("shop.example/", "Buy it now, for there are only a few left in the shop."),
        ("empty.example/", ""),
    ]
    records = [warc_record("request", b"GET /")]
    records += [
        response(page(text), n, WARC_Target_URI=f"https://{url}") for n, (url, text) in enumerate(pages)
    ]
    folder.mkdir()
    (folder / "first.warc.gz").write_bytes(b"".join(map(gzip.compress, records)))


def test_the_guide_runs(shardwise, tmp_path, monkeypatch, capsys):
    write_crawl(tmp_path / "warc", notice := paragraph("notice", 4))
    monkeypatch.chdir(tmp_path)
    stand_ins = {
        "HuggingFaceFW/fineweb-edu-classifier": f"{LID}, label: en",
        "min_score=2.5": "min_score=0.5",
        "openai-community/gpt2": save(tmp_path / "tokenizer", byte_level(["<end>"]), eos_token="<end>"),
    }
    environment = shardwise.environment | {"PATH": f"{SHARDWISE.parent}:{shardwise.environment['PATH']}"}
    printed, scanned = "", []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        for named, stand_in in stand_ins.items():
            code = code.replace(named, stand_in)
        if language == "sh":
            printed = subprocess.check_output(["bash", "-e", "-c", code], env=environment, text=True)
            scanned += [
                json.loads(file.read_text())["run"]["bytes_scanned"] for file in tmp_path.glob("corpus/m*")
            ]
        elif language == "yaml":
            Path("corpus.yaml").write_text(code)
        else:
            exec(code, {})

    assert [(record["url"], record["text"].strip()) for record in kept(tmp_path / "corpus")] == [
        ("https://news.example/0", f"{paragraph(0)}\n{notice}"),
        ("https://news.example/1", f"{paragraph(1)} Write to <EMAIL> today."),
        ("https://forum.example/topics/1", paragraph(4)),
    ]
    steps = [row["step"] for row in removed(tmp_path / "corpus")]
    assert steps == ["urls", "urls", "exact", "language", "quality", "extract"]
    assert [size > 0 for size in scanned] == [True, False, False]
    assert "passages cut line 2 as a repeated passage, first seen in <urn:0>" in " ".join(printed.split())
    assert capsys.readouterr().out.startswith("https://news.example/0 0.9")
