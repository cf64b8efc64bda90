"""Encryption, credentials and bad weather. A scripted loopback server stands in for AWS's own services."""

import gzip
import json
import socket
import traceback
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest

from harness.s3 import CREDENTIALS, SECRET_KEY, Server
from tests.core.stores.servers import KMS_KEY, scripted, secure_minio
from tests.core.world import TEAM, World
from warmstart.admin import actions
from warmstart.archive.manifest import MAX_OBJECT_BYTES
from warmstart.errors import ConflictError, StoreError, WarmstartError
from warmstart.model.messages import Link
from warmstart.stores.factory import open_store
from warmstart.stores.presigned import Transfers
from warmstart.stores.s3 import S3Settings, S3Store

FINE = (200, {"ETag": '"1"'}, b"")
secure_group = pytest.mark.xdist_group("secure-minio")


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()


def problems(store):
    return [each.detail for each in actions.examine(World(None, store).registry, TEAM, links=True) if not each.ok]


def failure(action):
    """All that a log would show of the error."""
    with pytest.raises(StoreError) as caught:
        action()
    return "".join(traceback.format_exception(caught.value))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda self, context: 0)
    monkeypatch.setattr("warmstart.stores.presigned._FIRST_PAUSE_SECONDS", 0)


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with secure_minio(tmp_path_factory.mktemp("secure")) as server:
        yield server


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def temporary_keys(minio):
    sts = boto3.client("sts", "us-east-1", endpoint_url=minio.endpoint, **CREDENTIALS)
    keys = sts.assume_role(RoleArn="arn:aws:iam::000000000000:role/test", RoleSessionName="test")["Credentials"]
    return {**keys, "Expiration": keys["Expiration"].isoformat()}


@pytest.mark.s3
@secure_group
def test_a_private_ca_is_trusted_only_when_given(secure):
    bucket = secure.new_bucket()
    assert problems(secure.store(bucket, ca_bundle=secure.ca.read_text())) == []
    store = secure.store(bucket)
    assert "CERTIFICATE_VERIFY_FAILED" in failure(lambda: store.get("x", 1))
    assert "failed (SSLError)" in failure(lambda: Transfers().get(lambda: store.link("GET", "x", 0)))


@pytest.mark.s3
@secure_group
@pytest.mark.parametrize(("encryption", "key"), [("aws:kms", KMS_KEY), ("aws:kms", ""), ("AES256", "")])
def test_direct_and_presigned_writes_are_encrypted(secure, encryption, key):
    bucket = secure.new_bucket()
    store = secure.store(bucket, ca_bundle=secure.ca.read_text(), encryption=encryption, kms_key_id=key)
    assert problems(store) == []
    store.put("put", b"data"), store.compare_and_swap("swapped", b"data", None)
    link = store.link("PUT", "presigned", 4)
    failure(lambda: Transfers().put(lambda: Link(link.url, {}, link.ca_pem), b"data"))
    Transfers().put(lambda: link, b"data")
    for name in ("put", "swapped", "presigned"):
        head = secure.client().head_object(Bucket=bucket, Key=name)
        assert head["ServerSideEncryption"] == encryption and key in head.get("SSEKMSKeyId", "")


@pytest.mark.s3
def test_web_identity_works_as_under_irsa(minio, temporary_keys, monkeypatch, tmp_path):
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in temporary_keys.items())
    result = f"<AssumeRoleWithWebIdentityResult><Credentials>{fields}</Credentials></AssumeRoleWithWebIdentityResult>"
    (tmp_path / "token").write_text("pod-token")
    with scripted(lambda request: (200, {}, f"<Response>{result}</Response>".encode())) as (url, requests):
        monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", url)
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::000000000000:role/warmstart")
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        location = f"s3://{minio.new_bucket()}/caches"
        assert problems(open_store(location)) == []
        assert [parse_qs(each.body.decode())["WebIdentityToken"] for each in requests] == [["pod-token"]]
        (tmp_path / "token").unlink()
        assert "No such file" in problems(open_store(location))[0]


@pytest.mark.s3
def test_container_credentials_work_as_under_eks_pod_identity(minio, temporary_keys, monkeypatch, tmp_path):
    body = json.dumps({**temporary_keys, "Token": temporary_keys["SessionToken"]}).encode()
    (tmp_path / "token").write_text("pod-token")
    with scripted(lambda request: (200, {}, body)) as (url, requests):
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{url}/v1/credentials")
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
        store = S3Store(S3Settings(minio.new_bucket(), endpoint=minio.endpoint))
        assert problems(store) == []
        assert {each.headers["Authorization"] for each in requests} == {"pod-token"}
        assert "X-Amz-Security-Token" in store.link("GET", "x", 0).url


@pytest.mark.s3
def test_a_wrong_secret_key_is_named_and_not_shown(minio):
    keys = {**CREDENTIALS, "aws_secret_access_key": "wrong-secret"}
    store = S3Store(S3Settings(minio.new_bucket(), endpoint=minio.endpoint), keys)
    for action in (lambda: store.get("x", 1), lambda: Transfers().get(lambda: store.link("GET", "x", 0))):
        shown = failure(action)
        assert "SignatureDoesNotMatch" in shown and "wrong-secret" not in shown and "X-Amz-Signature" not in shown


@pytest.mark.s3
def test_keys_from_a_secret_may_end_in_a_newline(minio):
    keys = {name: value + "\n" for name, value in CREDENTIALS.items()}
    assert problems(S3Store(S3Settings(minio.new_bucket(), endpoint=minio.endpoint), keys)) == []


def test_an_unreachable_endpoint_is_named_without_any_secret(closed_port, monkeypatch):
    for name, value in Server(f"http://user:hunter2@127.0.0.1:{closed_port}").environment().items():
        monkeypatch.setenv(name, value)
    store = open_store("s3://bucket")
    shown = failure(lambda: store.get("x", 1))
    assert "Could not connect" in shown and f"127.0.0.1:{closed_port}" in shown
    shown += failure(lambda: Transfers().get(lambda: store.link("GET", "x", 0)))
    assert "GET to 127.0.0.1 failed (NewConnectionError)" in shown
    assert not any(secret in shown for secret in ("hunter2", SECRET_KEY, "X-Amz-Signature"))


def test_a_token_that_cannot_be_sent_is_not_shown(closed_port):
    keys = {**CREDENTIALS, "aws_session_token": "hunter2\nhunter2"}
    store = S3Store(S3Settings("bucket", endpoint=f"http://127.0.0.1:{closed_port}"), keys)
    shown = failure(lambda: store.get("x", 1))
    assert "Invalid header value" in shown and "hunter2" not in shown


def test_an_endpoint_that_is_not_s3_is_a_store_error():
    with scripted(lambda request: (200, {}, b"<html><p>Sign in")) as (url, _):
        store = Server(url).store("bucket")
        assert "check the endpoint" in failure(lambda: store.get("x", 100))
        assert "invalid XML" in failure(lambda: store.folders("v1/"))


OPERATIONS = {
    "get": lambda store: store.get("x", 10),
    "swap": lambda store: store.compare_and_swap("x", b"data", '"1"'),
    "presigned get": lambda store: Transfers().get(lambda: store.link("GET", "x", 0)),
    "presigned put": lambda store: Transfers().put(lambda: store.link("PUT", "x", 4), b"data"),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_throttling_is_retried_and_named_if_it_lasts(operation):
    answers = iter([refusal(503, "SlowDown")] * 2 + [FINE])
    with scripted(lambda request: next(answers, refusal(503, "SlowDown"))) as (url, requests):
        store = Server(url).store("bucket")
        OPERATIONS[operation](store)
        assert len(requests) == 3 and len({(each.body, each.headers["If-Match"]) for each in requests}) == 1
        assert "SlowDown" in failure(lambda: OPERATIONS[operation](store))


@pytest.mark.parametrize(
    "answer", [(412, "PreconditionFailed"), (409, "ConditionalRequestConflict"), (404, "NoSuchKey")]
)
def test_each_way_that_aws_refuses_a_conditional_write_is_a_conflict(answer):
    with scripted(lambda request: refusal(*answer)) as (url, _), pytest.raises(ConflictError):
        OPERATIONS["swap"](Server(url).store("bucket"))


@pytest.mark.parametrize("operation", ["get", "presigned get"])
def test_a_body_cut_short_is_the_stores_fault_and_not_damage(operation):
    with scripted(lambda request: (200, {"ETag": '"1"', "Content-Length": 8}, b"half")) as (url, _):
        store = Server(url).store("bucket")
        with pytest.raises(StoreError):
            OPERATIONS[operation](store)


def test_a_download_is_bounded_and_never_decoded():
    bomb = gzip.compress(bytes(1 << 20))
    answers = iter([(200, {"Content-Encoding": "gzip"}, bomb), (200, {}, bytes(MAX_OBJECT_BYTES + 100))])
    with scripted(lambda request: next(answers)) as (url, _):
        assert Transfers().get(lambda: Link(url)) == bomb
        assert len(Transfers().get(lambda: Link(url))) == MAX_OBJECT_BYTES + 1


def test_a_ca_bundle_that_is_not_pem_is_named(closed_port):
    link = Link(f"https://127.0.0.1:{closed_port}", ca_pem="not a certificate")
    assert "caBundle" in failure(lambda: Transfers().get(lambda: link))


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ({}, "caches.s3.eu-south-1.amazonaws.com/x"),
        ({"path_style": True}, "s3.eu-south-1.amazonaws.com/caches/x"),
        ({"bucket": "my.caches"}, "s3.eu-south-1.amazonaws.com/my.caches/x"),
        ({"endpoint": "https://s3.example"}, "caches.s3.example/x"),
        ({"endpoint": "https://s3.example", "path_style": True}, "s3.example/caches/x"),
    ],
)
def test_a_presigned_url_names_the_regional_host_and_binds_the_size(settings, place):
    """Signing is local: nothing is sent."""
    store = S3Store(S3Settings(**{"bucket": "caches", "region": "eu-south-1", **settings}), CREDENTIALS)
    url = urlsplit(store.link("PUT", "x", 4).url)
    assert url.netloc + url.path == place
    assert parse_qs(url.query)["X-Amz-SignedHeaders"] == ["content-length;host"]
    assert "checksum" not in url.query.lower()


def test_a_kms_key_without_kms_encryption_is_refused():
    with pytest.raises(StoreError, match="encryption: aws:kms"):
        S3Store(S3Settings("bucket", kms_key_id="key"), CREDENTIALS)


@pytest.mark.parametrize("location", ["", "s3://", "s3:/bucket", "s3://a b/x", "gs://bucket", "https://u:hunter2@host"])
def test_a_location_that_is_no_store_is_refused_with_the_right_form(location):
    with pytest.raises(WarmstartError, match="s3://BUCKET/PREFIX") as caught:
        open_store(location)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("wanted", ['"{}"', "{}"], ids=["quoted", "bare"])
def test_a_server_may_want_an_etag_with_its_quotes_or_without(wanted):
    """A script plays Ceph, as others report it to answer."""
    held = []

    def answer(request):
        if request.command == "GET":
            return 200, {"ETag": f'"{len(held)}"'}, held[-1]
        if request.headers["If-Match"] != (wanted.format(len(held)) if held else None):
            return refusal(412, "PreconditionFailed")
        held.append(request.body)
        return 200, {}, b""

    with scripted(answer) as (url, requests):
        store = Server(url).store("bucket")
        store.compare_and_swap("name", b"first", None)
        stale = store.get("name", 9).version
        store.compare_and_swap("name", b"second", stale)
        requests.clear()
        with pytest.raises(ConflictError):
            store.compare_and_swap("name", b"lost", stale)
        store.compare_and_swap("name", b"third", store.get("name", 9).version)
    assert (held, len(requests)) == ([b"first", b"second", b"third"], 3)
