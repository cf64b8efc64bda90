"""The chart's values. `values.yaml`, its schema and its reference are generated from these types."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from codegen.alerts import RUNBOOKS

Labels = dict[str, str]
Duration = Annotated[str, Meta(pattern=r"^([0-9]+(ms|s|m|h))+$")]
Quantity = Annotated[
    Any,
    Meta(
        extra_json_schema={
            "type": ["string", "number"],
            "minimum": 0,
            "pattern": r"^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][0-9]+|[mkMGTPE]|[KMGTPE]i)?$",
        }
    ),
]
Quantities = Annotated[
    dict[str, Quantity], Meta(extra_json_schema={"propertyNames": {"enum": ["cpu", "memory", "ephemeral-storage"]}})
]
# A Kubernetes structure that the chart passes on as it is, for the API server to check.
PassedOn = dict[str, Any]


def _about(description: str) -> Meta:
    return Meta(description=description)


class Section(Struct, rename="camel", kw_only=True):
    pass


class Resources(Section):
    requests: Quantities = {}
    limits: Quantities = {}


def _resources(memory: str, most_memory: str) -> Any:
    return field(
        default_factory=lambda: Resources(requests={"cpu": "50m", "memory": memory}, limits={"memory": most_memory})
    )


class SecretName(Section):
    name: Annotated[str, Meta(pattern=r"^\S+$")]


class Image(Section):
    repository: Annotated[
        str,
        Meta(pattern=r"^\S+$", description="The image of the gateway, the controller and the agent."),
    ] = "warmstart"
    tag: Annotated[
        str,
        Meta(
            pattern=r"^(\w[\w.-]*(@sha256:[0-9a-f]{64})?)?$",
            description="Empty for the chart's appVersion. It may end in `@sha256:...`.",
            # `--set image.tag=1` gives a number. The templates refuse any other number in words.
            extra_json_schema={"type": ["string", "number"]},
        ),
    ] = ""
    pull_policy: Annotated[
        Literal["Always", "IfNotPresent", "Never"], _about("For the operator's pods and the agent.")
    ] = "IfNotPresent"
    pull_secrets: Annotated[
        list[SecretName],
        _about("As `- name: SECRET`, for the chart's own pods. For workloads' pods, see `agent.pullSecrets`."),
    ] = []


class Variable(Section):
    name: Annotated[str, Meta(min_length=1)]
    value: str = ""
    value_from: PassedOn = {}


class Agent(Section):
    resources: Annotated[
        Resources, _about("Requests and limits of the sidecar that is added to each workload pod.")
    ] = _resources("64Mi", "256Mi")
    pull_secrets: Annotated[
        list[SecretName],
        _about("As `- name: SECRET`. Added to each injected pod, so they must exist in its namespace."),
    ] = []
    extra_env: Annotated[
        list[Variable], _about("Environment variables of each agent, such as a proxy other than the operator's.")
    ] = []


class Toleration(Section):
    key: str = ""
    operator: Literal["Exists", "Equal"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int = 0


class Component(Section):
    resources: Annotated[Resources, _about("Requests and limits of each pod.")] = _resources("160Mi", "512Mi")
    pod_labels: Annotated[Labels, _about("Added to each pod.")] = {}
    pod_annotations: Annotated[Labels, _about("Added to each pod.")] = {}
    priority_class_name: Annotated[str, _about("As in a pod's spec.")] = ""
    node_selector: Annotated[Labels, _about("As in a pod's spec.")] = {}
    tolerations: Annotated[list[Toleration], _about("As in a pod's spec.")] = []
    affinity: Annotated[PassedOn, _about("As in a pod's spec.")] = {}


class Gateway(Component):
    replicas: Annotated[int, Meta(ge=1, description="With more than one, a PodDisruptionBudget is added.")] = 2
    topology_spread_constraints: Annotated[
        list[PassedOn], _about("Empty to spread over nodes and zones where that is possible.")
    ] = []


class Store(Section):
    size: Annotated[
        Any,
        Meta(
            extra_json_schema={"type": ["string", "number"]},
            description="Of the built-in store's volume, and the most that it uses of an existing one.",
        ),
    ] = "20Gi"
    storage_class: Annotated[str, _about("Of the claim that the chart makes. Empty for the cluster's default.")] = ""
    existing_claim: Annotated[str, _about("A PersistentVolumeClaim of yours, in the release's namespace.")] = ""
    pod_security_context: Annotated[
        PassedOn, _about("Added to its pod's. On OpenShift, set `runAsUser` and `fsGroup` to null.")
    ] = field(default_factory=lambda: {"runAsUser": 1000, "fsGroup": 1000, "fsGroupChangePolicy": "OnRootMismatch"})
    resources: Annotated[Resources, _about("Requests and limits of its pod.")] = _resources("64Mi", "512Mi")
    priority_class_name: Annotated[str, _about("As in a pod's spec.")] = ""
    node_selector: Annotated[Labels, _about("As in a pod's spec.")] = {}
    tolerations: Annotated[list[Toleration], _about("As in a pod's spec.")] = []
    affinity: Annotated[PassedOn, _about("As in a pod's spec.")] = {}
    image: Annotated[
        str, _about("SeaweedFS's image, to migrate a volume that it wrote. `helm upgrade` finds that by itself.")
    ] = ""


class ServiceAccount(Section):
    annotations: Annotated[
        Labels, _about("For both service accounts, such as `eks.amazonaws.com/role-arn` for IRSA.")
    ] = {}


class NetworkPolicy(Section):
    enabled: Annotated[bool, _about("Close all ports but the gateway's HTTPS port and the metrics port.")] = False
    metrics_from: Annotated[list[PassedOn], _about("NetworkPolicy peers that may read metrics. Empty for all.")] = []


class ServiceMonitor(Section):
    enabled: Annotated[bool, _about("Create a ServiceMonitor. Needs the Prometheus Operator.")] = False
    interval: Annotated[Duration, _about("Time between scrapes.")] = "30s"
    labels: Annotated[Labels, _about("For your Prometheus's `serviceMonitorSelector`.")] = {}


class PrometheusRule(Section):
    enabled: Annotated[bool, _about("Install the alerts. Needs the Prometheus Operator.")] = False
    labels: Annotated[Labels, _about("For your Prometheus's `ruleSelector`.")] = {}
    runbook_url: Annotated[
        str, _about("Where you serve `docs/monitoring.md`. Each alert links to its own section of that page.")
    ] = RUNBOOKS


class Dashboard(Section):
    enabled: Annotated[bool, _about("Put the dashboard in a ConfigMap, for Grafana's sidecar.")] = True
    namespace: Annotated[str, _about("The ConfigMap's namespace. Empty for the release's namespace.")] = ""
    labels: Annotated[Labels, _about("The labels by which Grafana's sidecar finds it.")] = field(
        default_factory=lambda: {"grafana_dashboard": "1"}
    )
    annotations: Annotated[Labels, _about("The ConfigMap's annotations, such as Grafana's folder.")] = {}


class Values(Section):
    """All values except `cache`, whose schema is the CompileCache's own."""

    image: Image = field(default_factory=Image)
    agent: Agent = field(default_factory=Agent)
    gateway: Gateway = field(default_factory=Gateway)
    controller: Component = field(default_factory=Component)
    store: Store = field(default_factory=Store)
    signing_secret: Annotated[
        str, _about("A Secret of yours with the Ed25519 signing key in `current.pem`. Empty to have one made.")
    ] = ""
    tls_secret: Annotated[
        str,
        _about("A Secret of yours with the gateway's `tls.crt`, `tls.key` and `ca.crt`. Empty to have them issued."),
    ] = ""
    service_account: ServiceAccount = field(default_factory=ServiceAccount)
    extra_env: Annotated[
        list[Variable], _about("Environment variables of the gateway and the controller, such as `HTTPS_PROXY`.")
    ] = []
    network_policy: NetworkPolicy = field(default_factory=NetworkPolicy)
    service_monitor: ServiceMonitor = field(default_factory=ServiceMonitor)
    prometheus_rule: PrometheusRule = field(default_factory=PrometheusRule)
    dashboard: Dashboard = field(default_factory=Dashboard)
