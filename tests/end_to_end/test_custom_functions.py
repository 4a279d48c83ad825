import json

from corpora import kept, write_jsonl


def test_a_slow_function_is_not_taken_for_a_hung_one(shardwise, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\n"
        "def score(records):\n"
        "    time.sleep(0.2 * len(records))\n"
        "    return [record | {'score': 1} for record in records]\n"
    )
    write_jsonl(tmp_path / "in.jsonl", [f"text {n}" for n in range(75)])
    flags = ["--set", "custom.function=slow:score", "--set", "custom.takes=records", "--task-timeout", 10]

    shardwise("run", "in.jsonl", "-o", "out", "--steps", "custom", *flags)

    assert [record["score"] for record in kept(tmp_path / "out")] == [1] * 75
    assert json.loads((tmp_path / "out/manifest.json").read_bytes())["run"]["worker_deaths"] == 0


def test_a_trial_finds_a_function_in_the_current_folder_and_reports_its_error_plainly(shardwise, tmp_path):
    (tmp_path / "mine.py").write_text("def keep(texts): return [int(text) > 1 for text in texts]\n")
    write_jsonl(tmp_path / "good.jsonl", ["1", "2", "3", "4"])
    write_jsonl(tmp_path / "bad.jsonl", ["one"])
    flags = ["--trial", "--set", "custom.function=mine:keep"]
    shardwise.environment["TMPDIR"] = str(tmp_path)

    assert "75.0%" in shardwise("run", "good.jsonl", *flags)
    assert "mine.py line 1" in shardwise("run", "bad.jsonl", *flags, status=1)
