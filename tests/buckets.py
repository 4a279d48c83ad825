"""Moving folders to S3 and back, and comparing outputs that were made in different places."""

from corpora import result

from shardwise.infra import storage
from shardwise.infra.storage import s3


def upload(folder, prefix):
    for file in folder.iterdir():
        storage.write_bytes(f"{prefix}/{file.name}", file.read_bytes())
    return prefix


def published(prefix):
    """The tag and the time of each published file."""
    return {
        uri.removeprefix(f"{prefix}/"): (found["ETag"], found["LastModified"])
        for uri, found in s3.connect().objects_under(prefix)
        if "/" in uri.removeprefix(f"{prefix}/") and "/.shardwise/" not in uri
    }


def download(prefix, folder):
    for path in published(prefix):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(storage.read_bytes(f"{prefix}/{path}"))
    return folder


def placeless(out, inputs):
    """An output's records and audit, without the folder that its sources were in."""
    data, *audits = result(out)
    return data, repr(audits).replace(str(inputs), "")
