import threading

from shardwise.flows.observer import Observer, StageProgress
from shardwise.flows.serving import artifacts
from shardwise.infra.cluster.ui_updates import UiUpdates


def test_a_server_that_stalls_does_not_delay_the_caller_and_the_last_update_comes_last(monkeypatch):
    answers, shown = threading.Event(), []

    def create(percent, key, description):
        assert threading.current_thread() is not threading.main_thread()
        answers.wait()
        shown.append(percent)
        return "id"

    monkeypatch.setattr(artifacts, "_SECONDS_BETWEEN_UPDATES", 0)
    monkeypatch.setattr(artifacts, "create_progress_artifact", create)
    monkeypatch.setattr(
        artifacts, "update_progress_artifact", lambda id, percent, text: shown.append(percent)
    )
    progress = artifacts._Progress(Observer(), "key", ui := UiUpdates())
    for done in range(1, 50):
        progress.progress(StageProgress("scan", 100, 0, done, "running"))
    progress.show(100, "Published")
    assert not shown
    answers.set()
    ui.close()
    assert shown == [1, 100]


def test_an_update_that_fails_is_only_logged(caplog):
    with caplog.at_level("INFO", "shardwise"):
        UiUpdates().send(lambda: 1 / 0).join()
    assert "Could not update the run's page: division by zero" in caplog.text
