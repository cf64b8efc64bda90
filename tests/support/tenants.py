"""A namespace on the control plane. It plays the parts that are missing there: kubelet, agents and Job controller."""

import secrets

from harness.tools import eventually
from harness.workloads import condition, deployment, note, toy
from tests.core.world import FILES, pack_files
from warmstart.model.messages import AcquireRequest, Commit, LeaseRequest, PublisherInfo, PublishReport
from warmstart.model.reports import Hit, Miss, Trial
from warmstart.reasons import Outcome, Publication
from warmstart_agent.gateway.client import GatewayClient
from warmstart_operator.api import names
from warmstart_operator.api.crds import CACHES, ENTRIES


class Tenant:
    def __init__(self, plane, s3, folder):
        self.plane, self.kube, self._s3, self._folder = plane, plane.kube, s3, folder
        self.name = plane.new_namespace()
        self._caches = []

    def close(self):
        for name in self._caches:
            self.kube.delete(CACHES, None, name)

    def bucket(self):
        return self._s3.new_bucket()

    def cache(self, store=None, **spec):
        self._caches.append(self.plane.new_cache(self._s3, self.name, store, **spec))
        return self._caches[-1]

    def pod(self, cache, **options):
        return self.plane.new_pod(self.name, cache, **options)

    def agent(self, pod, model="tiny"):
        """`pod` may also be the name of a CompileCache, for a new pod that uses it."""
        pod = self.pod(pod) if isinstance(pod, str) else pod
        return Agent(pod, self.client(self.plane.token(pod)), model)

    def client(self, token):
        path = self._folder / secrets.token_hex(4)
        path.write_text(token)
        return GatewayClient(self.plane.gateway.url, self.plane.gateway.ca_pem, path)

    def validate(self, cache, model="tiny"):
        """Leaves a Validated entry, and returns its key."""
        key = self.agent(cache, model).build()
        assert self.agent(cache, model).start().outcome is Outcome.TRIAL
        return key

    def deployment(self, name, cache, replicas=1, template=None, **metadata):
        body = deployment(name, template or toy(cache), replicas, **metadata)
        return self.kube.create("deployments", self.name, body)

    def replica(self, name, cache, /, **options):
        """A pod of the Deployment."""
        return self.pod(cache, owner=f"ReplicaSet/{name}-5d9", labels={"pod-template-hash": "5d9"}, **options)

    def quota(self, name, hard, **spec):
        """With the status that the quota controller would give it in an empty namespace."""
        body = self.kube.create(
            "resourcequotas", self.name, {"metadata": {"name": name}, "spec": {"hard": hard, **spec}}
        )
        self.set_status("resourcequotas", body, hard=hard, used=dict.fromkeys(hard, "0"))

    def run_job(self, job):
        """Makes the Job's pod."""
        template = job["spec"]["template"]
        metadata = {**template["metadata"], "name": f"{job['metadata']['name']}-pod"}
        return self.kube.create("pods", self.name, {"metadata": metadata, "spec": template["spec"]})

    def set_status(self, resource, body, **status):
        assert self.kube.patch(f"{resource}/status", self.name, body["metadata"]["name"], {"status": status})

    def fresh(self, resource, body):
        return self.kube.get(resource, self.name, body["metadata"]["name"])

    def items(self, resource):
        return list(self.kube.items(resource, self.name))

    def events(self, reason):
        return [event["message"] for event in self.items("events") if event["reason"] == reason]

    def entry(self, key):
        return next((each["status"] for each in self.items(ENTRIES) if each["spec"]["key"] == key), {})

    def start_status(self, pod):
        return self.until(lambda: note(self.fresh("pods", pod)), "the pod has a start status")

    def ready(self, cache, reason):
        """Waits for the CompileCache's condition to have this reason, and returns its message."""
        return self._condition(CACHES, None, cache, "Ready", reason)

    def reported(self, name, reason, kind=names.WARM_CONDITION):
        """The same for a Deployment."""
        return self._condition("deployments", self.name, name, kind, reason)

    def until(self, check, what="", seconds=45):
        """The default is shorter than the controller's period of listing, which would hide a missed event."""
        try:
            return eventually(check, seconds, what)
        except AssertionError as error:
            for part in (self.plane.gateway, self.plane.controller):
                error.add_note(part.log[-3000:])
            raise

    def _condition(self, resource, namespace, name, kind, reason):
        def found():
            current = condition(self.kube.get(resource, namespace, name), kind)
            return current.get("reason") == reason and current["message"]

        return self.until(found, f"{name} is {reason}")


class Agent:
    """Sends the gateway what a pod's agent would for an engine that works."""

    def __init__(self, pod, client, model):
        self.pod, self.client, self.factors = pod, client, {"config.model_config.model": model}

    def acquire(self):
        self.start_id = secrets.token_hex(8)
        return self.client.acquire(AcquireRequest(self.start_id, self.factors))

    def start(self):
        """Returns the report that it sent."""
        grant = self.acquire()
        offer = grant.offer
        kind = (Hit if offer.validated else Trial) if offer else Miss
        warm = {"generation": offer.generation, "was_trial": not offer.validated} if offer else {}
        report = kind(self.start_id, grant.reason, key=grant.key, factors=self.factors, proven=True, **warm)
        self.client.report(report)
        return report

    def build(self):
        """Starts cold and publishes. Returns the key."""
        assert self.start().outcome is Outcome.MISS
        generation = secrets.token_hex(8)
        key = self.client.lease(LeaseRequest(generation, self.factors)).key
        self.client.commit(
            Commit(key, generation, PublisherInfo(pack_files(FILES, self.client.blobs(key, generation))))
        )
        self.client.published(PublishReport(self.start_id, key, Publication.PUBLISHED))
        return key
