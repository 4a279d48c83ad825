"""One PostgreSQL and one S3 server for all tests."""

import os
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

    from shardwise.infra.storage import s3

    with servers.seaweed(tmp_path_factory.mktemp("s3")) as port, pytest.MonkeyPatch.context() as patch:
        proxy = servers.Proxy(port)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": proxy.url,
            "AWS_ACCESS_KEY_ID": servers.KEY,
            "AWS_SECRET_ACCESS_KEY": servers.SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        s3.S3.clear_instance_cache()
        s3.connect().call_s3("create_bucket", Bucket="tests")
        yield proxy
        proxy.shutdown()


@pytest.fixture
def proxy(s3_server):
    s3_server.reset()
    yield s3_server
    s3_server.reset()


@pytest.fixture
def bucket(proxy):
    """A prefix of this test's own."""
    return f"s3://tests/{uuid.uuid4().hex[:8]}"
