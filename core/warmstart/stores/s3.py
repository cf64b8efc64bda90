"""A store in an S3 bucket."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

import boto3
import botocore.session
import urllib3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError
from msgspec import Meta, Struct

from warmstart.errors import ConflictError, StoreError, UnreadableError
from warmstart.model.messages import Link
from warmstart.stores.base import LINK_SECONDS, Item, Versioned

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

BUCKET_PATTERN = "[a-zA-Z0-9][a-zA-Z0-9._-]{1,253}[a-zA-Z0-9]"
# S3 answers 409 when two conditional writes overlap, and 404 for If-Match on an object that was deleted.
_CONFLICTS = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}
_ENCRYPTION_HEADERS = {
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
}
_CONFIG = Config(connect_timeout=2, read_timeout=8, retries={"mode": "standard", "total_max_attempts": 3})
# What a library's message may quote: a password in a URL, and a header that it refused to send.
_SECRETS = re.compile(r"(?<=//)\S*(?=@)|(?<=header value ).*", re.DOTALL)


class S3Settings(Struct, rename="camel", frozen=True):
    """Where a bucket is, and how to connect to it."""

    bucket: Annotated[str, Meta(pattern=f"^{BUCKET_PATTERN}$")]
    prefix: Annotated[str, Meta(max_length=200, description="Key prefix (a folder) within the bucket.")] = ""
    region: Annotated[
        str, Meta(pattern=r"^[a-zA-Z0-9-]*$", description="The bucket's region. Empty for the AWS SDK's default.")
    ] = ""
    endpoint: Annotated[
        str,
        Meta(
            pattern=r"^(https?://[^@ ]+)?$",
            description="URL of an S3-compatible server, which pods must reach too. Empty for AWS.",
        ),
    ] = ""
    path_style: Annotated[
        bool, Meta(description="Use path-style URLs (HOST/BUCKET), as most self-hosted servers need.")
    ] = False
    ca_bundle: Annotated[str, Meta(description="PEM certificates of the endpoint's private CA.")] = ""
    encryption: Annotated[
        Literal["", "AES256", "aws:kms"], Meta(description="Server-side encryption. Empty for the bucket's default.")
    ] = ""
    kms_key_id: Annotated[str, Meta(description="The KMS key to use with `encryption: aws:kms`.")] = ""


class S3Store:
    """A store in an S3 bucket, through boto3."""

    readers = 8

    def __init__(self, settings: S3Settings, credentials: dict[str, str] | None = None) -> None:
        """`credentials` are boto3's `aws_*` arguments. Without them, its usual chain applies."""
        self._settings = settings
        self._bucket = settings.bucket
        self._prefix = settings.prefix.strip("/") + "/" if settings.prefix.strip("/") else ""
        encryption = {"ServerSideEncryption": settings.encryption, "SSEKMSKeyId": settings.kms_key_id}
        self._encryption: dict[str, Any] = {name: value for name, value in encryption.items() if value}
        # None until a write with If-Match has succeeded.
        self._wants_bare_etag: bool | None = None
        self._ca_file = None
        if settings.ca_bundle:
            self._ca_file = tempfile.NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115 - lives as long as the client
            self._ca_file.write(settings.ca_bundle)
            self._ca_file.flush()
        if settings.kms_key_id and settings.encryption != "aws:kms":
            raise StoreError(f"{self} has a kmsKeyId, which needs `encryption: aws:kms`")
        # A Secret that was made with `echo` ends in a newline.
        arguments: dict[str, Any] = {name: value.strip() for name, value in (credentials or {}).items()}
        with self._errors():
            core = botocore.session.get_session()
            core.set_default_client_config(_CONFIG)  # Also for the calls to STS that fetch credentials.
            session = boto3.Session(botocore_session=core, region_name=settings.region or None, **arguments)
            self._client = self._connect(session, "path" if settings.path_style else None)
            # By default boto3 signs URLs for AWS's global host, and uses paths wherever an endpoint is given.
            on_aws = ".amazonaws.com" in self._client.meta.endpoint_url and "." not in self._bucket
            if not settings.path_style and (on_aws or settings.endpoint):
                self._client = self._connect(session, "virtual")

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    def get(self, name: str, max_bytes: int) -> Versioned | None:
        with self._errors():
            try:
                response = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            except self._client.exceptions.NoSuchKey:
                return None
            with closing(response["Body"]) as body:
                if "ETag" not in response:
                    raise StoreError(f"{self} does not answer as S3 does; check the endpoint and its port")
                whole = response.get("ContentLength", max_bytes + 1) <= max_bytes
                try:
                    return Versioned(body.read(None if whole else max_bytes + 1), response["ETag"])
                except BotoCoreError as error:
                    raise UnreadableError(f"{self} broke off while it sent {name} ({type(error).__name__})") from None

    def put(self, name: str, data: bytes) -> None:
        with self._errors():
            self._put(name, data)

    def compare_and_swap(self, name: str, data: bytes, version: str | None) -> None:
        """Ceph and DigitalOcean refuse an ETag in the quotes that they sent it in. The first such refusal shows it."""
        with self._errors():
            if version is None:
                is_written = self._put_if(name, data, IfNoneMatch="*")
            elif self._wants_bare_etag:
                is_written = self._put_if(name, data, IfMatch=version.strip('"'))
            else:
                is_written = self._put_if(name, data, IfMatch=version)
                if self._wants_bare_etag is None and is_written:
                    self._wants_bare_etag = False
                elif not is_written and self._wants_bare_etag is not False:
                    is_written = self._put_if(name, data, IfMatch=version.strip('"'))
                    self._wants_bare_etag = is_written or self._wants_bare_etag
        if not is_written:
            raise ConflictError(f"{name} has changed")

    def delete(self, name: str) -> None:
        with self._errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def items(self, folder: str) -> Iterator[Item]:
        with self._errors():
            for page in self._pages(folder):
                for item in page.get("Contents", []):
                    name = item["Key"].removeprefix(self._prefix)
                    yield Item(name, item["Size"], item["LastModified"].timestamp(), item["ETag"])

    def folders(self, folder: str) -> list[str]:
        with self._errors():
            found = [each for page in self._pages(folder, Delimiter="/") for each in page.get("CommonPrefixes", [])]
        return [each["Prefix"].removeprefix(self._prefix + folder).rstrip("/") for each in found]

    def link(self, method: str, name: str, size: int) -> Link:
        params: dict[str, Any] = {"Bucket": self._bucket, "Key": self._prefix + name}
        headers = {}
        if method == "PUT":
            params |= {"ContentLength": size, **self._encryption}
            headers = {_ENCRYPTION_HEADERS[name]: value for name, value in self._encryption.items()}
        with self._errors():
            url = self._client.generate_presigned_url(f"{method.lower()}_object", params, LINK_SECONDS)
        return Link(url, headers, self._settings.ca_bundle)

    def space(self) -> None:
        return None

    def _connect(self, session: boto3.Session, style: Literal["path", "virtual"] | None) -> "S3Client":
        config = Config(
            signature_version="s3v4",
            s3={"addressing_style": style} if style else None,
            max_pool_connections=64,
            # Digests and signatures cover every byte, and not every server takes the newer checksum headers.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        verify = self._ca_file.name if self._ca_file else None
        return session.client("s3", endpoint_url=self._settings.endpoint or None, verify=verify, config=config)

    def _put(self, name: str, data: bytes, **conditions: Any) -> None:
        self._client.put_object(
            Bucket=self._bucket, Key=self._prefix + name, Body=data, **self._encryption, **conditions
        )

    def _put_if(self, name: str, data: bytes, **condition: str) -> bool:
        try:
            self._put(name, data, **condition)
        except ClientError as error:
            if error.response["Error"].get("Code") not in _CONFLICTS:
                raise
            return False
        return True

    def _pages(self, folder: str, **options: Any) -> Any:
        paginator = self._client.get_paginator("list_objects_v2")
        return paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + folder, **options)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            found = error.response.get("Error", {})
            raise StoreError(f"{self} answered {found.get('Code')}: {found.get('Message')}") from error
        except (BotoCoreError, ResponseParserError, urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise StoreError(f"{self} cannot be used: {_SECRETS.sub('…', str(error))[:500]}") from None
