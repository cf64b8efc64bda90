"""The annotations, labels and names that warmstart reads and writes."""

# Users set these on a pod template.
CACHE = "warmstart.dev/cache"
CONTAINER = "warmstart.dev/container"
ROLE = "warmstart.dev/role"
AGENT_RESOURCES = "warmstart.dev/agent-resources"
JOBS = "warmstart.dev/jobs"
# Users set this on a Deployment.
PREWARM = "warmstart.dev/prewarm"

# A label on every annotated pod that the webhook saw: "true", or "false" with the two annotations below.
INJECTED = "warmstart.dev/injected"
# Why a pod was not injected: as a Reason, and as a message for people.
SKIP_REASON = "warmstart.dev/skip-reason"
SKIPPED = "warmstart.dev/skipped"
# How the latest start went, as JSON, on its pod and on its event.
START = "warmstart.dev/start"
# Whether that start published its cache, as JSON.
PUBLISHED = "warmstart.dev/published"
# What a start that has yet to report was last seen doing, as JSON.
ACTIVITY = "warmstart.dev/activity"
# When the pod's agent first reached the gateway, in Unix time.
CONNECTED = "warmstart.dev/connected"
# A copy of a pod must not have these.
REPORTED = (START, PUBLISHED, ACTIVITY, CONNECTED)

# A label on warmstart's own Jobs and their pods, and an annotation with the workload whose pod they copy.
JOB = "warmstart.dev/job"
WORKLOAD = "warmstart.dev/workload"
# An annotation on such a Job: the Candidate that it is to try, as JSON.
CANDIDATE = "warmstart.dev/candidate"
# For the copy of a server that spans pods. Labels: the name of its Service, and the pod's index. On a Job: how many.
COPY = "warmstart.dev/copy"
MEMBER = "warmstart.dev/member"
SIZE = "warmstart.dev/size"
# Followed by a number, an annotation that stands in for a label in a downwardAPI volume.
FIELD = "warmstart.dev/field"

# A label on a CompileCacheEntry: its key's first characters, by which a command finds it among thousands.
KEY_START = "warmstart.dev/key-start"
KEY_START_LENGTH = 2
# An annotation on it with what `ls` prints, and a label with its entry's namespace if the cluster lacks that.
SUMMARY = "warmstart.dev/summary"
ABSENT_NAMESPACE = "warmstart.dev/absent-namespace"

# Conditions in the status of a Deployment or a StatefulSet.
WARM_CONDITION = "warmstart.dev/Warm"
PREWARMED_CONDITION = "warmstart.dev/Prewarmed"

# The containers and volumes that injection adds, and the audience of the agent's token.
AGENT = "warmstart"
RECORDER = "warmstart-pythonpath"
VOLUME = "warmstart"
TOKEN_VOLUME = "warmstart-token"
SHELL_VOLUME = "warmstart-shell"
AUDIENCE = "warmstart"
