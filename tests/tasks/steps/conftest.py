import sys
import textwrap
import uuid

import pytest


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Writes a module with the given source, and returns its name."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source, name=None):
        name = name or f"plug_in_{uuid.uuid4().hex[:8]}"
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        return name

    return write
