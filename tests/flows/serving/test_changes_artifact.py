from places import Project

from shardwise.flows.serving import artifacts


def test_a_nights_page_shows_its_own_files_and_figures_and_names_stay_text(tmp_path, monkeypatch):
    def night(steps):
        shown = {}

        def create(content, key, description):
            shown[key.rpartition("-")[2]] = content, description

        for name in "create_table_artifact", "create_markdown_artifact":
            monkeypatch.setattr(artifacts, name, create)
        artifacts._show_changes(project.out, project.run(steps=steps), "key")
        return shown

    project = Project(tmp_path)
    project.write("a.jsonl", ["one", "two"])
    project.run(steps=[])
    project.write("![b](x).jsonl", ["one", "three"])
    shown = night("exact")
    (row,), description = shown["changes"]
    counts = {"read": 2, "removed": 1, "rejected": 0, "added": 1, "dropped": 0, "changed": 0}
    assert row == {"source": f"`{project.source('![b](x).jsonl')}`", "state": "new", **counts}
    assert description.startswith("This run added 1 record, dropped 0 and changed 0, which left 3")
    assert shown["settings"][0] == [{"change": "`exact was turned on.`"}]
    assert night("exact") == {"changes": ("This run added, dropped and changed no records.",) * 2}
