import functools

import pytest
from corpora import write_jsonl
from inline import InlinePool

from shardwise.flows import Observer, Recipe, ShardwiseError
from shardwise.flows.pipeline import run_stages
from shardwise.flows.run import open_run
from shardwise.flows.serving import artifacts, progress, report_link
from shardwise.infra.cluster.ui_updates import UiUpdates


@pytest.fixture
def page(tmp_path, monkeypatch):
    """The artifacts that runs leave on a server that is not ours, by the last word of their keys."""
    found = {}

    def create(data, key, description):
        found[key.rpartition("-")[2]] = data

    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(artifacts, "emit_event", lambda *arguments, payload: None)
    monkeypatch.setattr(artifacts, "create_table_artifact", create)
    monkeypatch.setattr(artifacts, "create_markdown_artifact", create)
    monkeypatch.setattr(report_link, "create_markdown_artifact", create)
    monkeypatch.setattr(progress, "create_progress_artifact", create)
    return found


def curate(folder, pool):
    recipe = Recipe(inputs=folder / "in.jsonl", output=folder / "out", memory="2GB")
    with open_run(recipe, Observer()) as run:
        try:
            artifacts.reported(run, functools.partial(run_stages, executor=pool), ui := UiUpdates())
        finally:
            ui.close()


def test_a_page_shows_only_its_own_runs_failure_and_says_where_the_report_is(page, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", ["one", "one"])
    failing = InlinePool(lambda attempt: attempt.name.startswith("write") and ShardwiseError("![a](b)"))
    with pytest.raises(ShardwiseError):
        curate(tmp_path, failing)
    assert [(row["stage"], row["cause"]) for row in page["deaths"]] == [("write", "`![a](b)`")]
    assert "report" not in page

    page.clear()
    curate(tmp_path, InlinePool())
    assert "deaths" not in page
    assert page["progress"] == 100
    assert page["report"] == f"The report is `{tmp_path}/out/report.html`. This server cannot show it."


def test_an_update_that_fails_is_only_logged(caplog):
    with caplog.at_level("INFO", "shardwise"):
        UiUpdates().send(lambda: 1 / 0).join()
    assert "Could not update the run's page: division by zero" in caplog.text
