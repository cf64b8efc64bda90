"""A real cluster of our own, with MinIO and the chart installed: the packaged one, or else kind."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from harness.s3 import ACCESS_KEY, SECRET_KEY
from harness.tools import DEV, ROOT, TESTBED, eventually, find, missing, program

ENGINE_IMAGE = "localhost/engine:1"
STORE = {"bucket": "caches", "endpoint": "http://s3.storage.svc:9000", "pathStyle": True, "credentialsSecret": "s3"}
KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
_PACKAGED = ("kubelet", "containerd", "buildah", "catatonit")


class Cluster:
    def __init__(self, prefix, environment, host_root="", on_node=()):
        # What runs a command where it can reach the API server.
        self.prefix = prefix
        self.environment = {**os.environ, "PATH": f"{DEV / 'tools/bin'}:{os.environ['PATH']}", **environment}
        # Where the node sees this machine's files.
        self.host_root = host_root
        # What runs one of this machine's programs in the node's network.
        self.on_node = on_node
        # Puts an image archive on the node. It is set for a cluster that `running` started.
        self.load = None

    def run(self, *command, stdin=None, check=True):
        done = subprocess.run(
            [*self.prefix, *map(str, command)], input=stdin, env=self.environment, capture_output=True, text=True
        )
        assert not check or done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        return done

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options).stdout

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apply(self, *documents, namespace="default"):
        listed = {"apiVersion": "v1", "kind": "List", "items": documents}
        self.kubectl("apply", "-n", namespace, "-f", "-", stdin=json.dumps(listed))

    def patch(self, kind, name, change, *more):
        self.kubectl("patch", kind, name, "--type=merge", "-p", json.dumps(change), *more)

    def warmstart(self, *arguments, **options):
        """Through kubectl, as its plugin."""
        path = f"PATH={Path(sys.executable).parent}:{self.environment['PATH']}"
        return self.run("env", path, "kubectl", "warmstart", *arguments, **options)

    def install(self, *more, chart=ROOT / "charts/warmstart", tag="1"):
        settings = [f"cache.store.{name}={json.dumps(value)}" for name, value in STORE.items()]
        self.run(
            *("helm", "upgrade", "--install", "warmstart", chart, "-n", "warmstart", "--wait"),
            *("--set", "image.repository=localhost/warmstart", "--set-string", f"image.tag={tag}"),
            *(word for setting in settings for word in ("--set-json", setting)),
            *more,
        )

    def operator_pods(self, component):
        found = self.get("pods", "-n", "warmstart", "-l", f"app.kubernetes.io/component={component}")["items"]
        return [pod["metadata"]["name"] for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def scale(self, component, replicas):
        name = f"deployment/warmstart-{component}"
        self.kubectl("scale", "-n", "warmstart", name, f"--replicas={replicas}")
        self.kubectl("rollout", "status", "-n", "warmstart", name, "--timeout=120s")
        selector = f"app.kubernetes.io/component={component}"
        eventually(lambda: len(self.get("pods", "-n", "warmstart", "-l", selector)["items"]) == replicas, pause=0.5)

    def use_agent_image(self, image):
        names = ("deployment/warmstart-gateway", "deployment/warmstart-controller")
        variable = f"WARMSTART_AGENT_IMAGE={image}"
        self.kubectl("set", "env", "-n", "warmstart", "--field-manager=helm", *names, variable)
        self.scale("gateway", 2)
        self.scale("controller", 1)

    def metrics(self, component):
        pods = self.operator_pods(component)
        return [
            self.kubectl("get", "--raw", f"/api/v1/namespaces/warmstart/pods/{pod}:8080/proxy/metrics") for pod in pods
        ]

    def in_operator(self, *command, **options):
        """Runs a command in the operator's image, with the bucket's credentials."""
        variables = [f"{name}={value}" for name, value in {**KEYS, "AWS_ENDPOINT_URL": STORE["endpoint"]}.items()]
        target = ("-n", "warmstart", self.operator_pods("controller")[0])
        return self.run(
            "kubectl",
            "exec",
            "-i" if options.get("stdin") else "-q",
            *target,
            "--",
            "env",
            *variables,
            *command,
            **options,
        ).stdout

    def host_volume(self, name, path):
        volume = {"name": name, "hostPath": {"path": self.host_root + str(path)}}
        return volume, {"name": name, "mountPath": str(path), "readOnly": True}

    def prepare(self, install):
        minio = Path(program("minio")).resolve()
        volume, mount = self.host_volume("minio", minio)
        container = {
            "name": "minio",
            "image": ENGINE_IMAGE,
            "command": ["sh", "-c", f"mkdir -p /data/caches && exec {minio} server /data --quiet"],
            "env": variables(
                MINIO_ROOT_USER=ACCESS_KEY, MINIO_ROOT_PASSWORD=SECRET_KEY, MINIO_UPDATE="off", MINIO_BROWSER="off"
            ),
            "volumeMounts": [mount, {"name": "data", "mountPath": "/data"}],
            "readinessProbe": {"httpGet": {"path": "/minio/health/ready", "port": 9000}, "periodSeconds": 2},
        }
        spec = {"containers": [container], "volumes": [volume, {"name": "data", "emptyDir": {}}]}
        self.apply(namespace_named("storage"), namespace_named("warmstart", restricted=True))
        eventually(lambda: self.get("serviceaccounts", "-n", "storage")["items"])
        self.apply(
            manifest("v1", "Pod", "s3", labels={"app": "s3"}, spec=spec),
            manifest("v1", "Service", "s3", spec={"selector": {"app": "s3"}, "ports": [{"port": 9000}]}),
            namespace="storage",
        )
        self.apply(manifest("v1", "Secret", "s3", stringData=KEYS), namespace="warmstart")
        self.kubectl("wait", "-n", "storage", "pod/s3", "--for=condition=Ready", "--timeout=120s")
        install(self)
        self.kubectl("wait", "compilecache/default", "--for=condition=Ready", "--timeout=120s")


def manifest(version, kind, name, labels=None, annotations=None, **fields):
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def namespace_named(name, restricted=False):
    return manifest("v1", "Namespace", name, {"pod-security.kubernetes.io/enforce": "restricted"} if restricted else {})


def variables(**values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def packaged(state):
    """The packaged cluster whose state is in that folder, whether or not it is up."""
    inside = ["env", f"K8S_BIN={DEV / 'tools/bin'}", f"K8S_STATE={state}", TESTBED / "cluster.sh", "exec"]
    return Cluster(inside, {"K8S_BIN": str(DEV / "tools/bin"), "K8S_STATE": str(state)}, on_node=inside)


@contextmanager
def running(folder, install=Cluster.install):
    """With WARMSTART_TEST_CLUSTER, a packaged cluster in that folder is made once and left running."""
    program("helm"), program("kubectl"), program("minio")
    kept = os.environ.get("WARMSTART_TEST_CLUSTER")
    if kept and Path(kept, "state").exists():
        yield packaged(Path(kept, "state"))
        return
    if os.geteuid() == 0 and os.path.isdir("/sys/fs/cgroup/memory") and all(map(find, _PACKAGED)):
        start = _packaged
    elif find("kind") and find("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
        start = _kind
    else:
        missing("a cluster: root and cgroup v1 for the packaged one, or else kind and Docker")
    folder = Path(kept or folder)
    built = subprocess.run([TESTBED / "images.sh", folder], capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    with start(folder, keep=bool(kept)) as cluster:
        cluster.load(folder / "warmstart.tar"), cluster.load(folder / "engine.tar")
        cluster.prepare(install)
        yield cluster


@contextmanager
def _packaged(folder, keep):
    cluster = packaged(folder / "state")
    outside = Cluster([TESTBED / "cluster.sh"], cluster.environment)
    try:
        outside.run("up")
        cluster.load = lambda image: outside.run("load", image)
        yield cluster
    finally:
        if not keep:
            outside.run("down")


@contextmanager
def _kind(folder, keep):
    name = f"warmstart-test-{secrets.token_hex(3)}"
    cluster = Cluster([], {"KUBECONFIG": str(folder / "kubeconfig")}, "/host")
    shared = {Path(path) for path in ("/usr", "/etc/alternatives", DEV, sys.base_prefix, find("minio"))}
    shared |= {(venv / "bin/python").resolve().parents[1] for venv in DEV.glob("vllm-*") if venv.is_dir()}
    mounts = [
        {"hostPath": str(p), "containerPath": f"/host{p}", "readOnly": True} for p in sorted(shared) if p.exists()
    ]
    config = {
        "kind": "Cluster",
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "nodes": [{"role": "control-plane", "extraMounts": mounts}],
    }
    try:
        cluster.run(
            "kind", "create", "cluster", "--name", name, "--config", "-", "--wait", "180s", stdin=json.dumps(config)
        )
        cluster.load = lambda image: cluster.run("kind", "load", "image-archive", "--name", name, image)
        yield cluster
    finally:
        cluster.run("kind", "delete", "cluster", "--name", name)
