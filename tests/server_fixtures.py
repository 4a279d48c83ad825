"""One PostgreSQL and one S3 server for all tests."""

import uuid

import pytest


@pytest.fixture(scope="session")
def postgres_url():
    import servers

    pytest.importorskip("psycopg")
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The proxy in front of it, at which this process and its children are pointed."""
    import servers

    with servers.s3(tmp_path_factory.mktemp("s3")) as proxy:
        yield proxy


@pytest.fixture
def proxy(s3_server):
    s3_server.reset()
    yield s3_server
    s3_server.reset()


@pytest.fixture
def bucket(proxy):
    """A prefix of this test's own."""
    return f"s3://tests/{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """An empty folder of each kind that an output can be in."""
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")
