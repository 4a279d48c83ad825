"""The commands of docs/tutorial.md, on the few docstrings that it speaks of."""

import json
import re
import subprocess
from pathlib import Path

from usage import SHARDWISE

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"
ONLY_THE_QUOTED_FILES = r"""
grep -E '^\{"id": "(dask/_collections|dask/_compatibility|numba/core/event)\.py#' demo/docstrings.jsonl > few
mv few demo/docstrings.jsonl
"""


def test_the_tutorial_runs(shardwise, tmp_path, monkeypatch, capsys):
    # The script is the real one, but reads only the two packages that the page quotes.
    script, replaced = re.subn(
        r"PACKAGES = .*", 'PACKAGES = ["dask", "numba/core"]', (ROOT / "examples/docstrings.py").read_text()
    )
    assert replaced == 1
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/docstrings.py").write_text(script)
    monkeypatch.chdir(tmp_path)
    environment = shardwise.environment | {"PATH": f"{SHARDWISE.parent}:{shardwise.environment['PATH']}"}

    (_, install), *blocks = re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    assert install.startswith("make install")
    printed = []
    for language, code in blocks:
        if language == "sh":
            code += ONLY_THE_QUOTED_FILES if "docstrings.py" in code else ""
            output = subprocess.check_output(["bash", "-e", "-c", code], env=environment, text=True)
            printed.append(" ".join(output.split()))
        elif language == "yaml":
            Path("demo/recipe.yaml").write_text(code)
        elif language == "python":
            exec(code, {})

    first_line, first_run, why, second_run, third_run, log = printed
    assert first_line in TUTORIAL.read_text()
    assert "removed by fuzzy" in first_run
    assert "removed by fuzzy: near duplicate, score 0.801. Its twin is numba/core/event.py#register" in why
    assert "fuzzy.threshold was changed from 0.8 to 0.9." in second_run
    assert re.search(r"#unregister \(\S+\) was kept", second_run)
    assert "removed by quality" in third_run
    assert re.findall(r"Run (\d) at", log) == ["1", "2", "3"]

    counts = json.loads(Path("demo/out/manifest.json").read_text())["counts"]
    lines = [line.split(" ", 1) for line in capsys.readouterr().out.splitlines()]
    assert [int(number) for number, _ in lines] == [counts["kept"], counts["removed"]]
    assert all(rest in TUTORIAL.read_text() for _, rest in lines)
