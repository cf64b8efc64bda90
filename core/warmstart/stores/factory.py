"""Opens the store that a person names."""

import re
from pathlib import Path

import msgspec

from warmstart.errors import UsageError
from warmstart.stores.base import Store
from warmstart.stores.directory import DirectoryStore


def open_store(location: str) -> Store:
    """Opens a bucket or a folder. An env file or a paste may have left space or quotes around its name."""
    location = re.sub(r"""^[\s"'“”‘’]+|[\s"'“”‘’]+$""", "", location)  # noqa: RUF001
    is_url = "://" in location or re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*:/", location)
    if location and not is_url:
        return DirectoryStore(Path(location).expanduser())
    if not location.startswith("s3://"):
        raise UsageError("a store is s3://BUCKET/PREFIX or a folder; give another server as AWS_ENDPOINT_URL")
    from warmstart.stores.s3 import S3Settings, S3Store

    bucket, _, prefix = location.removeprefix("s3://").partition("/")
    try:
        settings = msgspec.convert({"bucket": bucket, "prefix": prefix}, S3Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"the store is not of the form s3://BUCKET/PREFIX: {error}") from error
    return S3Store(settings)
