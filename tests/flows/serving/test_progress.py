import logging
import re
import threading

import inline
import vocabularies
from corpora import mixed_texts, write_jsonl

from shardwise.flows import Recipe, observer
from shardwise.flows.observer import Observer, StageProgress
from shardwise.flows.serving import progress
from shardwise.infra.cluster.ui_updates import UiUpdates


class AtOnce:
    def send(self, update, after=None):
        update()


def test_the_bar_fills_once_and_the_log_has_numbers_and_shares(tmp_path, monkeypatch, caplog):
    shown = []
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_UPDATES", 0)
    monkeypatch.setattr(observer, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(progress, "create_progress_artifact", lambda n, key, text: shown.append((n, text)))
    vocabularies.save(tmp_path / "tokenizer", vocabularies.byte_level())
    steps = {"pii": {}, "exact": {}, "fuzzy": {}, "tokenize": {"tokenizer": str(tmp_path / "tokenizer")}}
    chosen = Recipe(inputs="in", output="out", steps=steps).steps.chosen()
    bar = progress.ProgressBar(Observer(), chosen, "key", AtOnce())
    source = write_jsonl(tmp_path / "in.jsonl", mixed_texts(60))

    with caplog.at_level(logging.INFO, "shardwise"):
        inline.curate(source, tmp_path / "out", observer=bar, steps=steps, shard_size="30KB")

    percents = [percent for percent, _ in shown]
    assert percents == sorted(percents)
    assert (percents[0], percents[-1]) == (0, 99)
    firsts = {}
    for _, text in shown:
        firsts.setdefault(*re.match(r"Stage (\d) of 8, ([a-z]+)", text).groups())
    assert list(firsts) == list("12345678")
    assert " ".join(firsts.values()) == "recognise survey scan exact fuzzy write tokenize report"
    shares = [int(share) for share in re.findall(r"Stage 3 of 8, scan: (\d+)% of", caplog.text)]
    assert 0 < shares[0] < shares[-1] == 100


def test_a_server_that_stalls_does_not_delay_the_caller_and_the_last_update_comes_last(monkeypatch):
    answers, shown = threading.Event(), []

    def create(percent, key, description):
        assert threading.current_thread() is not threading.main_thread()
        answers.wait()
        shown.append(percent)
        return "id"

    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_UPDATES", 0)
    monkeypatch.setattr(progress, "create_progress_artifact", create)
    monkeypatch.setattr(progress, "update_progress_artifact", lambda id, percent, text: shown.append(percent))
    bar = progress.ProgressBar(Observer(), [], "key", ui := UiUpdates())
    for done in range(1, 50):
        bar.progress(StageProgress("scan", 100, 0, done, "running"))
    bar.show(100, "Published")
    assert not shown
    answers.set()
    ui.close()
    assert shown == [40, 100]
