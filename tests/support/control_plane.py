"""A real kube-apiserver and etcd on loopback, with the chart's CRDs, RBAC and webhook, and the real operator.

There is no kubelet, so a pod is only an object: a test writes its status, and runs its agent as a plain process.

    plane = control_plane.shared()
    plane.gateway.start()
    namespace = plane.new_namespace()
    cache = plane.new_cache(minio, namespace, limits={"waitSeconds": 3})
    token = plane.token(plane.new_pod(namespace, cache))
    # An agent now needs plane.gateway.url, plane.gateway.ca_pem and a file with the token.
"""

import atexit
import base64
import functools
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import urllib3
import yaml

from harness.s3 import ACCESS_KEY, SECRET_KEY
from harness.tools import eventually, free_port, program
from tests.support import helm
from warmstart.registry.registry import Registry
from warmstart.registry.signing import Keyring
from warmstart.stores.s3 import S3Store
from warmstart_operator.api import names
from warmstart_operator.api.crds import CACHES, CacheSpec
from warmstart_operator.kube.client import Kube, secret_data
from warmstart_operator.settings import DEFAULT_AGENT_RESOURCES

NAME = NAMESPACE = "warmstart"
AGENT_IMAGE = "warmstart:test"
_WEBHOOKS = "mutatingwebhookconfigurations"
# The chart's other objects need a kubelet, or a bucket.
_INSTALLED = (
    *("CustomResourceDefinition", "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
    *("PriorityClass", "MutatingWebhookConfiguration"),
)
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "userGroups": [f"system:serviceaccounts:{NAMESPACE}"]}],
}
_WITH_CONSTANTS = """
import sys
from warmstart_operator.__main__ import main
from warmstart_operator.controller import dispatch
assert {0}.keys() <= vars(dispatch).keys()
vars(dispatch).update({0})
main(sys.argv[1])
"""


@functools.cache
def shared():
    """This process's control plane, which is started on first use and ends with the process."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(running())


@contextmanager
def running():
    for name in ("etcd", "kube-apiserver", "kubectl", "helm", "openssl"):
        program(name)
    with tempfile.TemporaryDirectory(prefix="warmstart-control-plane-") as folder, ExitStack() as stack:
        yield ControlPlane(Path(folder), stack)


class ControlPlane:
    """`kube` and `kubectl` act as the cluster's admin. `gateway` and `controller` are not started yet."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.url, self._admin_token = f"https://127.0.0.1:{free_port()}", secrets.token_hex(16)
        self._ca = folder / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self._admin_token})
        self._http = urllib3.PoolManager(ca_certs=str(self._ca), retries=False, timeout=30)
        self._start_api_server()
        self.kube = Kube.from_kubeconfig(str(self.kubeconfig))
        self.gateway, self.controller = OperatorProcess(self, "gateway"), OperatorProcess(self, "controller")
        stack.callback(self.gateway.stop)
        stack.callback(self.controller.stop)
        self._install_chart()

    def new_namespace(self, labels=None):
        name = f"test-{secrets.token_hex(3)}"
        self.kube.create("namespaces", None, {"metadata": {"name": name, "labels": labels or {}}})
        self.kube.create("serviceaccounts", name, {"metadata": {"name": "default"}})
        return name

    def new_cache(self, s3, namespace, store=None, **spec):
        """Makes a CompileCache for the namespace, and returns its name. `store` may name a bucket or an endpoint."""
        name, store = f"cache-{secrets.token_hex(3)}", dict(store or {})
        store["bucket"] = store.get("bucket") or s3.new_bucket()
        defaults = {"endpoint": s3.endpoint, "region": "us-east-1", "pathStyle": True, "credentialsSecret": "s3"}
        spec = {"store": defaults | store, "namespaces": [namespace], **spec}
        body = {"apiVersion": "warmstart.dev/v1alpha1", "kind": "CompileCache", "metadata": {"name": name}}
        self.kube.create(CACHES, None, {**body, "spec": spec})
        return name

    def new_pod(self, namespace, cache, name=None, labels=None, annotations=None, owner=None, **spec):
        """Makes an annotated pod, through the webhook if the gateway runs. `owner` is "KIND/NAME"."""
        metadata = {
            "name": name or f"pod-{secrets.token_hex(3)}",
            "labels": labels or {},
            "annotations": {names.CACHE: cache, **(annotations or {})},
        }
        if owner:
            kind, owner_name = owner.split("/")
            reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "uid": owner, "controller": True}
            metadata["ownerReferences"] = [reference]
        spec = {"containers": [{"name": "engine", "image": "vllm"}], **spec}
        return self.kube.create("pods", namespace, {"metadata": metadata, "spec": spec})

    def token(self, pod, audience=names.AUDIENCE):
        """The token that the kubelet would give the pod's agent."""
        metadata = pod["metadata"]
        bound = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
        return self.account_token(metadata["namespace"], "default", audiences=[audience], boundObjectRef=bound)

    def account_token(self, namespace, account, **spec):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        response = self._request("POST", path, {"spec": {"expirationSeconds": 86400, **spec}})
        assert response.status == 201, response.data
        return response.json()["status"]["token"]

    def registry(self, cache, **store):
        """The cache's registry, with the gateway's signing key. `store` replaces settings, such as the endpoint."""
        spec = msgspec.convert(self.kube.get(CACHES, None, cache)["spec"], CacheSpec)
        key = secret_data(self.kube.get("secrets", NAMESPACE, f"{NAME}-signing"))["current.pem"]
        credentials = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
        return Registry(S3Store(msgspec.structs.replace(spec.store, **store), credentials), Keyring(key), spec)

    def kubectl(self, *arguments, stdin=None, check=True):
        command = [program("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done.stdout if check else done

    def audit_log(self, stage="RequestReceived"):
        """The requests of the operator's service accounts so far."""
        lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["stage"] == stage]

    def write_kubeconfig(self, name, user):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self._ca)}}],
            "users": [{"name": name, "user": user}],
        }
        (self.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return self.folder / f"{name}.kubeconfig"

    def spawn(self, name, *arguments):
        """Runs a program until the control plane ends."""
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen([program(name), *arguments], stdout=log, stderr=log, cwd=self.folder)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def _start_api_server(self):
        certificate = ("-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=apiserver")
        extensions = ("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "keyUsage=digitalSignature,keyCertSign")
        files = ("-keyout", "apiserver.key", "-out", "apiserver.crt")
        command = [program("openssl"), "req", *certificate, *extensions, *files]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{self._admin_token},admin,admin,system:masters\n")
        (self.folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._etcd_process = self.spawn(
            *("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=error"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}"),
            *(f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"),
        )
        self._etcd, self._server = etcd, None
        self.restart_api_server()

    def stop_api_server(self):
        if self._server:
            self._server.kill()
            self._server.wait()

    def restart_api_server(self):
        self.stop_api_server()
        server = self._server = self.spawn(
            *("kube-apiserver", f"--etcd-servers={self._etcd}", f"--secure-port={self.url.rpartition(':')[2]}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--tls-cert-file=apiserver.crt", "--tls-private-key-file=apiserver.key", "--token-auth-file=tokens.csv"),
            *("--service-account-key-file=apiserver.key", "--service-account-signing-key-file=apiserver.key"),
            *(f"--service-account-issuer={self.url}", "--service-cluster-ip-range=10.96.0.0/16"),
            *("--authorization-mode=RBAC", "--audit-policy-file=audit.json", "--audit-log-path=audit.log"),
        )

        def is_ready():
            assert self._etcd_process.poll() is None, (self.folder / "etcd.log").read_text()[-3000:]
            assert server.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-3000:]
            try:
                return self._request("GET", "/readyz").status == 200
            except urllib3.exceptions.HTTPError:
                return False

        eventually(is_ready, 120, "kube-apiserver is ready")

    def _install_chart(self):
        rendered = helm.render(helm.BUCKET, "--include-crds", release=NAME, namespace=NAMESPACE)
        [webhook] = rendered["MutatingWebhookConfiguration", NAME]["webhooks"]
        webhook["clientConfig"] = {"url": f"{self.gateway.url}/mutate"}  # Services need a kube-proxy.
        self.kube.create("namespaces", None, {"metadata": {"name": NAMESPACE}})
        keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
        self.kube.create("secrets", NAMESPACE, {"metadata": {"name": "s3"}, "stringData": keys})
        objects = [each for (kind, _), each in rendered.items() if kind in _INSTALLED]
        self.kubectl("create", "--validate=false", "-f", "-", stdin=yaml.safe_dump_all(objects))
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")

    def _request(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self._admin_token}"}
        return self._http.request(method, self.url + path, json=body, headers=headers)


class OperatorProcess:
    """`python -m warmstart_operator PART`, with the rights that the chart gives it. It keeps its ports."""

    def __init__(self, plane, part):
        self._plane, self._part, self.process = plane, part, None
        self._log = plane.folder / f"{part}-{secrets.token_hex(2)}.log"
        self.port, self.metrics_port = free_port(), free_port()
        self.url = f"https://127.0.0.1:{self.port}"

    @functools.cached_property
    def environment(self):
        token = self._plane.account_token(NAMESPACE, f"{NAME}-{self._part}")
        return {
            "KUBECONFIG": str(self._plane.write_kubeconfig(self._part, {"token": token})),
            "WARMSTART_NAMESPACE": NAMESPACE,
            "WARMSTART_NAME": NAME,
            "WARMSTART_AGENT_IMAGE": AGENT_IMAGE,
            "WARMSTART_AGENT_PULL_POLICY": "IfNotPresent",
            "WARMSTART_AGENT_RESOURCES": json.dumps(DEFAULT_AGENT_RESOURCES),
            "WARMSTART_ADDRESS": "127.0.0.1",
            "WARMSTART_HTTPS_PORT": str(self.port),
            "WARMSTART_METRICS_PORT": str(self.metrics_port),
        }

    @property
    def ca_pem(self):
        [webhook] = self._plane.kube.get(_WEBHOOKS, None, NAME)["webhooks"]
        return base64.b64decode(webhook["clientConfig"]["caBundle"]).decode()

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def start(self, **constants):
        """Returns once it is ready, and for the gateway once the API server calls it. Does nothing if it runs.

        `constants` replace those of the controller's dispatcher, whose periods are too long for a test.
        """
        if self.process:
            return self
        with self._log.open("a") as log:
            command = [sys.executable, "-m", "warmstart_operator", self._part]
            if constants:
                command[1:3] = ["-c", _WITH_CONSTANTS.format(constants)]
            self.process = subprocess.Popen(command, env=os.environ | self.environment, stdout=log, stderr=log)

        def is_ready():
            assert self.process.poll() is None, self.log[-3000:]
            return self.get("/healthz")[0] == 200 and (self is not self._plane.gateway or self.is_called())

        eventually(is_ready, 120, f"the {self._part} is ready")
        return self

    def stop(self, how=signal.SIGKILL):
        """Returns the exit code."""
        process, self.process = self.process, None
        if process:
            process.send_signal(how)
            return process.wait(60)
        return None

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def get(self, path):
        """The status and text of a page on the metrics port."""
        try:
            response = urllib3.request("GET", f"http://127.0.0.1:{self.metrics_port}{path}", retries=False, timeout=30)
        except urllib3.exceptions.HTTPError:
            return 0, ""
        return response.status, response.data.decode()

    def is_called(self):
        metadata = {"name": "probe", "annotations": {names.CACHE: ""}}
        pod = {"metadata": metadata, "spec": {"containers": [{"name": "engine", "image": "vllm"}]}}
        self._plane.kube.create("serviceaccounts", "default", {"metadata": {"name": "default"}})
        admitted = self._plane._request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod).json()
        return names.INJECTED in admitted["metadata"].get("labels", {})
