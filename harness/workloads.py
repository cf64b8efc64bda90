"""Workloads in a namespace of their own, and what warmstart says about them."""

import copy
import json
import secrets
from pathlib import Path

from harness.cluster import ENGINE_IMAGE, STORE, manifest, namespace_named, variables
from harness.tools import CPU_BUILD, eventually, sglang, vllm

START, PUBLISHED = "warmstart.dev/start", "warmstart.dev/published"


def toy(cache="default", labels=None, annotations=None, spec=None, container=None, **settings):
    """A pod template with the toy engine. The settings are its TOY_* variables."""
    engine = {
        "name": "engine",
        "image": ENGINE_IMAGE,
        "env": variables(TOY_PORT=8000, TOY_HOST="0.0.0.0", **{f"TOY_{n.upper()}": v for n, v in settings.items()}),
        **(container or {}),
    }
    metadata = {"labels": labels or {}, "annotations": {"warmstart.dev/cache": cache, **(annotations or {})}}
    return {"metadata": metadata, "spec": {"containers": [engine], "terminationGracePeriodSeconds": 5, **(spec or {})}}


def hookless(**spec):
    """A pod template whose program, unlike the toy, also runs where no hook is mounted."""
    container = {"command": ["python3", "-m", "http.server"]}
    return toy(container=container, spec={"terminationGracePeriodSeconds": 1, **spec})


def real_vllm(cluster, *flags, version=CPU_BUILD, packages=()):
    return _real_engine(cluster, "vllm", vllm(version), flags, packages)


def real_sglang(cluster, *flags, packages=()):
    """An idle scheduler would otherwise take a whole core."""
    return _real_engine(cluster, "sglang", sglang(), ("--port", "8000", "--sleep-on-idle", *flags), packages)


def _real_engine(cluster, name, home, flags, packages):
    """A stock pod template, but that the engine, its compiler and any packages are mounted in place of an image."""
    interpreter = (home / "bin/python").resolve().parents[1]
    paths = dict.fromkeys(
        path for path in (Path("/usr"), Path("/etc/alternatives"), interpreter, home, *packages) if path.exists()
    )
    volumes, mounts = zip(*(cluster.host_volume(f"host-{n}", path) for n, path in enumerate(paths)), strict=True)
    container = {
        "name": name,
        "image": ENGINE_IMAGE,
        "command": [str(home / "serve"), "--host", "0.0.0.0", "--served-model-name", "tiny", *flags],
        "env": variables(PYTHONPATH=":".join(map(str, packages))) if packages else [],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 1, "timeoutSeconds": 5},
        "volumeMounts": [*mounts, {"name": "shm", "mountPath": "/dev/shm"}],
    }
    spec = {"containers": [container], "volumes": [*volumes, {"name": "shm", "emptyDir": {"medium": "Memory"}}]}
    return {"metadata": {"labels": {}, "annotations": {"warmstart.dev/cache": "default"}}, "spec": spec}


def deployment(name, template, replicas=1, **metadata):
    template["metadata"]["labels"]["app"] = name
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec=spec, **metadata)


def statefulset(name, template, replicas=1, service=None):
    made = deployment(name, template, replicas)
    made["spec"] |= {"serviceName": service or name, "podManagementPolicy": "Parallel"}
    return {**made, "kind": "StatefulSet"}


def headless_service(name):
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"app": name}}
    return manifest("v1", "Service", name, spec=spec)


def leader_worker_set(name, worker, leader=None, size=2):
    group = {"size": size, "workerTemplate": worker, **({"leaderTemplate": leader} if leader else {})}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec={"leaderWorkerTemplate": group})


def pod(name, template):
    return manifest("v1", "Pod", name, **template["metadata"], spec=template["spec"])


def note(body, name=START):
    return json.loads(body["metadata"].get("annotations", {}).get(name, "{}"))


def condition(body, kind):
    return next((each for each in body.get("status", {}).get("conditions", []) if each["type"] == kind), {})


class Space:
    def __init__(self, cluster, restricted=False):
        self.cluster = cluster
        self.name = f"test-{secrets.token_hex(3)}"
        self._caches = []
        cluster.apply(namespace_named(self.name, restricted))
        eventually(lambda: self.items("serviceaccounts"))

    def close(self):
        self.cluster.kubectl("delete", "namespace", self.name, "--wait=false")
        for name in self._caches:
            self.cluster.kubectl("delete", "compilecache", name, "--ignore-not-found")

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.name, *arguments, **options)

    def warmstart(self, command, *arguments, **options):
        return self.cluster.warmstart(command, "-n", self.name, *arguments, **options)

    def get(self, *arguments):
        return self.cluster.get("-n", self.name, *arguments)

    def items(self, kind, *arguments):
        return self.get(kind, *arguments)["items"]

    def apply(self, *documents):
        self.cluster.apply(*documents, namespace=self.name)

    def until(self, check, what="", seconds=90):
        try:
            return eventually(check, seconds, what, pause=0.4)
        except AssertionError as error:
            seen = self.kubectl("get", "pods,jobs,compilecacheentries") + self.kubectl("events")[-4000:]
            raise AssertionError(f"{error}\n{seen}") from None

    def cache(self, store=None, **spec):
        """A CompileCache for this namespace, under a prefix of its own."""
        name = f"{self.name}-{len(self._caches)}"
        self._caches.append(name)
        spec = {"store": {**STORE, "prefix": name, **(store or {})}, "namespaces": [self.name], **spec}
        self.cluster.apply(manifest("warmstart.dev/v1alpha1", "CompileCache", name, spec=spec))
        return name

    def run(self, name, template, seconds=90):
        """Starts a pod, and returns how its start went."""
        self.apply(pod(name, template))
        return self.start_of(name, seconds)

    def play_group(self, owner, index=0, revision="1"):
        """Stands in for LeaderWorkerSet's controller: makes the pods of one group, and returns their names."""
        name, group = owner["metadata"]["name"], owner["spec"]["leaderWorkerTemplate"]
        prefix, made = "leaderworkerset.sigs.k8s.io/", []
        for worker in range(group["size"]):
            template = copy.deepcopy(
                group.get("workerTemplate" if worker else "leaderTemplate", group["workerTemplate"])
            )
            own = f"{name}-{index}-{worker}" if worker else f"{name}-{index}"
            labels = {"name": name, "group-index": index, "worker-index": worker, "template-revision-hash": revision}
            template["metadata"]["labels"] |= {
                "app": name,
                **{prefix + each: str(value) for each, value in labels.items()},
            }
            template["metadata"]["annotations"][prefix + "size"] = str(group["size"])
            template["spec"] |= {"hostname": own, "subdomain": name, "restartPolicy": "Never"}
            leader = f"{name}-{index}.{name}.{self.name}"
            given = variables(LWS_LEADER_ADDRESS=leader, LWS_GROUP_SIZE=group["size"], LWS_WORKER_INDEX=worker)
            template["spec"]["containers"][0]["env"][:0] = given
            made.append(pod(own, template))
        self.apply(headless_service(name), *made)
        return [each["metadata"]["name"] for each in made]

    def start_of(self, name, seconds=90):
        return self.until(lambda: note(self.get("pod", name)), f"{name} reports its start", seconds)

    def publication(self, name):
        return self.until(lambda: note(self.get("pod", name), PUBLISHED), f"{name} publishes")["result"]

    def validate(self, template):
        """Leaves a Validated entry, and no pod."""
        name = secrets.token_hex(2)
        built = self.run(f"build-{name}", template)
        assert built["outcome"] == "miss", built
        assert self.publication(f"build-{name}") == "published"
        trial = self.run(f"trial-{name}", template)
        assert trial["reason"] == "trial-passed"
        self.kubectl("delete", "pod", f"build-{name}", f"trial-{name}", "--wait=false")
        return trial["key"]

    def pods(self, app):
        found = [each for each in self.items("pods", "-l", f"app={app}") if "deletionTimestamp" not in each["metadata"]]
        return [each["metadata"]["name"] for each in found]

    def next_pod(self, app):
        """Deletes a Deployment's pod, and returns the name of the one that replaces it."""
        old = self.pods(app)
        self.kubectl("delete", "pod", *old, "--wait=false")
        return self.until(lambda: set(self.pods(app)) - set(old), f"{app} has a new pod").pop()

    def starts(self, name):
        """Every start of a pod, in order, from its events."""
        events = self.items("events", "--field-selector", f"involvedObject.name={name}")
        return sorted(filter(None, map(note, events)), key=lambda start: start["at"])

    def history(self, name, count, seconds=120):
        self.until(lambda: len(self.starts(name)) >= count, f"{name} has started {count} times", seconds)
        return [(start["outcome"], start["reason"]) for start in self.starts(name)]

    def entry(self, key):
        found = [each["status"] for each in self.items("compilecacheentries") if each["spec"]["key"] == key]
        return found[0] if found else {}

    def state_becomes(self, key, state):
        self.until(lambda: self.entry(key).get("state") == state, f"the entry is {state}")

    def told(self, reason):
        return [event["message"] for event in self.items("events", "--field-selector", f"reason={reason}")]

    def report_becomes(self, name, reason, kind="warmstart.dev/Warm", seconds=90):
        self.until(lambda: condition(self.get("deployment", name), kind).get("reason") == reason, reason, seconds)
        return condition(self.get("deployment", name), kind)["message"]

    def ask(self, name, path="/", body=None):
        """An HTTP request to the engine in a pod, once it listens."""
        url = f"/api/v1/namespaces/{self.name}/pods/{name}:8000/proxy{path}"
        if body is None:
            return json.loads(self.until(lambda: self.kubectl("get", "--raw", url, check=False), f"{name} serves"))
        script = (
            "import sys, urllib.request as u; headers = {'Content-Type': 'application/json'};"
            f"print(u.urlopen(u.Request('http://127.0.0.1:8000{path}', sys.argv[1].encode(), headers)).read().decode())"
        )
        command = ("exec", name, "-c", "warmstart", "--", "python", "-c", script, json.dumps(body))
        return json.loads(self.until(lambda: self.kubectl(*command, check=False), f"{name} serves"))
