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
    name: str


class Image(Section):
    repository: Annotated[
        str,
        Meta(pattern=r"^[^\s@]+$", description="The image of the gateway, the controller and the agent."),
    ] = "warmstart"
    tag: Annotated[
        str,
        Meta(
            pattern=r"^(\w[\w.-]*(@sha256:[0-9a-f]{64})?)?$",
            description="Empty for the chart's appVersion. It may end in `@sha256:...`.",
            # `--set image.tag=1` gives a number. A fraction is refused, since 1.10 would have become 1.1.
            extra_json_schema={"type": ["string", "integer"]},
        ),
    ] = ""
    pull_policy: Annotated[
        Literal["Always", "IfNotPresent", "Never"], _about("For the operator's pods and the agent.")
    ] = "IfNotPresent"
    pull_secrets: Annotated[
        list[SecretName],
        _about("As `- name: SECRET`, for the operator's pods. Workloads pull the agent with their own pull secrets."),
    ] = []


class Agent(Section):
    resources: Annotated[
        Resources, _about("Requests and limits of the sidecar that is added to each workload pod.")
    ] = _resources("64Mi", "256Mi")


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


class ServiceAccount(Section):
    annotations: Annotated[
        Labels, _about("For both service accounts, such as `eks.amazonaws.com/role-arn` for IRSA.")
    ] = {}


class Variable(Section):
    name: Annotated[str, Meta(min_length=1)]
    value: str = ""
    value_from: PassedOn = {}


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
    service_account: ServiceAccount = field(default_factory=ServiceAccount)
    extra_env: Annotated[
        list[Variable], _about("Environment variables of the gateway and the controller, such as `HTTPS_PROXY`.")
    ] = []
    network_policy: NetworkPolicy = field(default_factory=NetworkPolicy)
    service_monitor: ServiceMonitor = field(default_factory=ServiceMonitor)
    prometheus_rule: PrometheusRule = field(default_factory=PrometheusRule)
    dashboard: Dashboard = field(default_factory=Dashboard)
