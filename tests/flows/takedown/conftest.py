import pytest
from leaks import VOCABULARY
from places import Project
from vocabularies import numbered, save


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    template = "{% for m in messages %}{{ m.role }} {{ m.content }} </s> {% endfor %}"
    folder = tmp_path_factory.mktemp("tokenizer")
    return save(folder, numbered(VOCABULARY, 1), eos_token="</s>", chat_template=template)
