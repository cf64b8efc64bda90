"""The annotations, labels and names that warmstart reads and writes."""

# Users set these on a pod template.
CACHE = "warmstart.dev/cache"
CONTAINER = "warmstart.dev/container"
ROLE = "warmstart.dev/role"
# Users set this on a Deployment.
PREWARM = "warmstart.dev/prewarm"

# A label on every annotated pod that the webhook saw: "true", or "false" with the annotation SKIPPED.
INJECTED = "warmstart.dev/injected"
SKIPPED = "warmstart.dev/skipped"
# How the latest start went, as JSON, on its pod and on its event.
START = "warmstart.dev/start"
# What became of that start's own cache, as JSON.
PUBLISHED = "warmstart.dev/published"

# A label on warmstart's own Jobs and their pods, and an annotation with the workload that they stand in for.
JOB = "warmstart.dev/job"
WORKLOAD = "warmstart.dev/workload"

# Conditions in a Deployment's status.
WARM_CONDITION = "warmstart.dev/Warm"
PREWARMED_CONDITION = "warmstart.dev/Prewarmed"

# The containers and volumes that injection adds, and the audience of the agent's token.
AGENT = "warmstart"
RECORDER = "warmstart-pythonpath"
VOLUME = "warmstart"
TOKEN_VOLUME = "warmstart-token"
AUDIENCE = "warmstart"
