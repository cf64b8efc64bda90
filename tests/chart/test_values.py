"""What the chart accepts and refuses."""

import re

import msgspec
import pytest

from tests.support.helm import BUCKET, CHART, render, template
from warmstart.policy import Mode
from warmstart_operator.api.crds import CacheSpec, StoreSpec

pytestmark = pytest.mark.tools


def cache(*arguments, **options):
    return render(*arguments, **options)["CompileCache", "default"]["spec"]


@pytest.mark.parametrize(
    "setting",
    [
        "replicas=2",
        "image.repository=",
        "image.pullPolicy=Sometimes",
        "gateway.replicas=0",
        "gateway.replica=2",
        "controller.replicas=2",
        "controller.resources.limit.memory=1Gi",
        "agent.resources.limits.memory=256MB",
        "agent.resources.limits.memroy=1Gi",
        "gateway.tolerations[0].efect=NoSchedule",
        "gateway.nodeSelector.spot=true",
        "extraEnv[0].nmae=A",
        "serviceMonitor.interval=30",
        "networkPolicy.enabled=yes",
        "cache.mode=readonly",
        "cache.mode=true",
        "cache.store.bucket=s3://caches",
        "cache.store.endpoint=minio:9000",
        "cache.store.endpoint=https://key:secret@minio",
        "cache.store.caBundle=/etc/ca.pem",
        "cache.store.kmsKeyId=alias/caches",
        "cache.store.secret=keys",
        "cache.limits.waitSeconds=601",
        "cache.retention.maxBytes=200Gi",
        "cache.ignoreFactors[0]=hardware.accelerator",
        "cache.trustedKeys[0]=abc",
        "cache.readNamespaces[0]=team-*",
    ],
)
def test_a_wrong_value_is_refused_by_name(setting):
    refused = template(BUCKET, f"--set={setting}")
    path = re.sub(r"\[\d]", "", setting.partition("=")[0]).split(".")
    assert refused.returncode
    assert ("limit" if "limit" in path else path[-1]) in refused.stderr


@pytest.mark.parametrize(
    "values", ["cache: {store: {region: eu}}", "cache: {store: {bucket: '', endpoint: 'http://a'}}"]
)
def test_a_store_without_its_bucket_is_refused_with_the_remedy(values):
    assert "--set cache.store.bucket=" in template(values=values).stderr


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        *((f"image: {{tag: {tag}}}", "put it in quotes") for tag in ("1.10", "1.0", "0123456", "1e3")),
        ("image: {repository: 'host:5000/warmstart:0.2.0'}", "move that to image.tag"),
        ("agent: {resources: {limits: {memory: 256m}}}", "at least 64Mi"),
        ("agent: {resources: {limits: {memory: 256}}}", "at least 64Mi"),
        *((f"store: {{size: {size}}}", "with a unit") for size in ("20", "20GB")),
        ("cache: {store: {bucket: 's3://caches/team'}}", "cache.store.prefix"),
        ("cache: {store: {bucket: caches, endpoint: 'minio:9000'}}", "must begin with https://"),
        ("cache: {store: {bucket: caches, builtin: true}}", "leave one out"),
    ],
)
def test_a_value_that_would_be_misread_is_refused_in_words(values, remedy):
    assert remedy in template(values=values).stderr


def test_values_work_as_people_type_them():
    typed = "cache.namespaces={prod, staging},cache.readNamespaces={a, b},image.repository=host:5000/ws,image.tag=7"
    objects = render(f"--set={typed},agent.resources.limits.memory=268435456")
    spec = objects["CompileCache", "default"]["spec"]
    assert (spec["namespaces"], spec["readNamespaces"]) == (["prod", "staging"], ["a", "b"])
    assert "'image': 'host:5000/ws:7'" in str(objects["Deployment", "warmstart-gateway"])


@pytest.mark.parametrize("values", ["cache: {mode: Off}", "cache: {mode: 'Off'}"])
def test_off_means_off_with_or_without_quotes(values):
    assert cache(BUCKET, values=values)["mode"] == Mode.OFF


def test_only_what_was_set_is_written():
    assert cache(BUCKET, "--set=cache.store.credentialsSecret=keys") == {
        "store": {"bucket": "caches", "credentialsSecret": "keys"},
    }


def test_the_commented_defaults_are_the_operators_own():
    values = re.sub(r"^( +)# ", r"\1", (CHART / "values.yaml").read_text(), flags=re.M)
    assert cache(BUCKET, values=values) == msgspec.to_builtins(CacheSpec(store=StoreSpec(bucket="caches")))


def test_text_and_large_numbers_arrive_as_written():
    pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    spec = {
        "store": {"bucket": "123456", "prefix": "a: {{ b }} #ü", "caBundle": pem},
        "namespaces": ["no", "team-*"],
        "retention": {"maxBytes": 1 << 50},
        "limits": {"maxTrials": 3},
    }
    found = cache(values={"cache": spec})
    assert found == spec
    assert msgspec.convert(found, CacheSpec).retention.max_bytes == 1 << 50


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_values_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    original, saved = CHART / "values.yaml", tmp_path / "values.yaml"
    saved.write_text(original.read_text(), encoding=encoding, newline="\r\n")
    assert cache(f"--values={saved}") == cache(f"--values={original}")


def test_resources_may_be_null():
    assert not template("--set=agent.resources=null", "--set=store.resources=null", "--set=store.image=old").returncode
