"""The pod's contract: the variables, folders and files on which the webhook, the agent and the hook agree.

One image holds all three. This module imports nothing.
"""

# The engine's environment.
ROOT_VARIABLE = "WARMSTART_DIR"
WAIT_VARIABLE = "WARMSTART_WAIT_SECONDS"
# Holds the engine's own PYTHONPATH, where the pod takes that from a ConfigMap or a Secret.
PYTHONPATH_VARIABLE = "WARMSTART_PYTHONPATH"
# If this is "off", a start ignores a compile cache that is in its image or is mounted read-only.
OWN_CACHE_VARIABLE = "WARMSTART_OWN_CACHE"
# More variables that count in the key, as shell patterns separated by commas.
KEY_VARIABLES_VARIABLE = "WARMSTART_KEY_VARIABLES"
# If this is "off", a server's processes start and import as they would without warmstart.
OVERLAP_VARIABLE = "WARMSTART_OVERLAP"
DEFAULT_WAIT_SECONDS = 12.0
# The version of the rules by which keys are measured. It is a factor of each.
KEY_FORMAT = "2"
# The factor that is "true" if a server's ranks are in several pods.
SPANS_PODS_FACTOR = "place.spans_pods"
# The factor that holds the name of a patched engine's package.
ENGINE_FACTOR = "build.engine"
# Where the engine mounts the shared folder. Compiled artifacts embed this path, so it is part of every key.
ENGINE_PATH = "/warmstart"

# The agent's container.
AGENT_COMMAND = ("python", "-m", "warmstart_agent.supervisor")
# In bytes: the container's memory limit, or what it would be if the pod's QoS class allowed one.
MEMORY_VARIABLE = "WARMSTART_MEMORY_LIMIT"
# With Python's own allocator, an idle agent keeps about 10 MiB more of a large transfer's memory.
AGENT_VARIABLES = {"PYTHONMALLOC": "malloc"}
HOME_VARIABLE = "WARMSTART_HOME"
TOKEN_FILE_VARIABLE = "WARMSTART_TOKEN_FILE"
GATEWAY_VARIABLE = "WARMSTART_GATEWAY"
GATEWAY_CA_VARIABLE = "WARMSTART_GATEWAY_CA"
# The name in the gateway's certificate, where the pod calls it by its address.
GATEWAY_NAME_VARIABLE = "WARMSTART_GATEWAY_NAME"
ROLE_VARIABLE = "WARMSTART_ROLE"
# Where the agent mounts the whole emptyDir, and its service account token.
AGENT_HOME = "/var/lib/warmstart"
TOKEN_FOLDER = "/var/run/warmstart"
TOKEN_FILE = "token"
# The agent image's user, and its static shell.
AGENT_USER = 65532
AGENT_BUSYBOX = "/bin/busybox"
# Holds a copy of that shell, for the init container that records the PYTHONPATH of the engine's image.
SHELL_FOLDER = "/warmstart-shell"

# Within the emptyDir. The engine mounts only the shared folder.
SHARED = "shared"
PRIVATE = "private"
# Made by the agent's postStart command the first time that it runs.
ONCE = "once"

# Within the shared folder.
HOOK = "hook"
CACHE = "cache"
# Trees that the agent has verified, until the hook moves one into place.
STAGED = "staged"
TRASH = "trash"
STARTS = "starts"
# Followed by a start's id: its cache, if a later start replaced that before the agent was done with it.
KEPT = "kept-"
# The caches of the latest cold starts that did not finish, by a digest of their factors.
UNFINISHED = "unfinished"
# What the cache held before the launch's first start, as a JSON list.
OTHERS_FILES = "others-files"
# Exists while the agent expects every start to be skipped, as in the mode Observe.
LOADS_NOTHING = "loads-nothing"
# Exists once a command has begun to fill the engine's own cache, which later starts then use.
PRECOMPILED = "precompiled"
# Followed by a name for an engine that could not have the cache: its StartRequest.
SECOND_ENGINE = "second-"
# Caches of an engine's workers whose key differs from its first worker's. They are never published.
OTHER_KEYS = "other-keys"
# The PYTHONPATH that the engine's image sets.
PYTHONPATH = "pythonpath"
# A folder for each launch, with the digests of installed code.
DIGESTS = "digests"
# What the namespace's engines have loaded lately, as a JSON list. The hook hashes it during the imports.
EXPECTED_INPUTS = "expected-inputs"
# The packages whose bytecode may be published, as `bytecode.package_id` names them.
SHARED_PACKAGES = "shared-packages"
# Exists from an engine's launch until its first worker begins. If the next launch finds it, this one has died early.
IMPORTING = "importing"
# The latest launch of an engine's own server: the name of its folder, a space, and a digest of its command.
LAUNCH = "launch"
# A digest of the installed builds' names, with which the engine asks for what depends on those alone.
BUILD_ID = "build-id"
# The bytecode that was compiled in this pod, and the tree of the same builds that the agent has restored.
BYTECODE = "bytecode"
FROM_BUILD = "from-build"
# A pipe that wakes the agent. It is made last, so it also shows that the hook is installed.
WAKE_PIPE = "wake"
# The id of the latest start.
CURRENT = "current"
# Grows by a byte each time that a server is launched.
LAUNCHES = "launches"
# Followed by the name of a patch point that a server reached before its workers began.
REACHED = "reached-"
# Within the cache: the id of the start that wrote it.
OWNER = ".start"
# Within the cache: the plan that its cold start recorded.
PLAN_FOLDER = "launch"
PLAN_FILE = "plan.json"

# Within a launch's folder: the plan that the agent has given it, and the one that it records.
GIVEN_PLAN = "given-plan"
RECORDED_PLAN = "recorded-plan"
# Which distribution each installed package belongs to.
INSTALLED = "installed"
# An empty file, once a worker has asked for its cache.
WORKER_BEGAN = "worker-began"

# File locks. The kernel drops them when a process ends, so they show across containers who is alive.
MUTEX = "mutex.lock"
# Held by each process that has imported the engine.
USERS = "users.lock"
# Held by each process that will probe it.
FRONTEND = "frontend.lock"

# Within a start's folder, beside the files of `messages.py`.
# Held by each of the start's workers.
ALIVE = "alive.lock"
# The first worker's `code.Baseline`, and the log of all workers' inputs.
BASELINE = "baseline"
INPUTS = "inputs"
# The time since which the kernels that it took over from unfinished starts were compiled.
KERNELS_SINCE = "kernels-since"
# Followed by a worker's id: the digest of its weights.
WEIGHTS = "weights-"
# Whether the restored Candidate was kept once the weights were known: empty if so, and DROPPED if it was removed.
WEIGHTS_CHECKED = "checked-weights"
DROPPED = b"dropped"
# Exists while the engine is asked more than the probe's first question.
PROBING_WIDELY = "asked-widely"
# Written again and again by an agent that has yet to give its verdict, to show that it is alive.
JUDGING = "judging"
# Each is followed by a worker's id. Empty files, once it may load cached code and once its warm-up has begun.
LOADING = "loading-"
WARMING = "warming-"
# Likewise: faulthandler's traceback after a fatal signal.
FAULT = "fault-"
# Likewise, for a process that must not hang: the lock that it holds, a pipe that makes it write its stack, the file
# to which it writes that, and a pipe that ends it.
WATCHED = "watched-"
ASK_FOR_STACK = "ask-"
STACK = "stack-"
END = "end-"
# Written whenever a watched process gets further.
PROGRESS = "progress"
# The stack of a process that the agent has found hung.
HANG = "hang-"
# An empty file, once the server has been told to stop while its workers ran. It may then kill them at once.
STOP_ASKED = "stop-asked"
# Empty files with the registry's reply to a cold leader: its answers put a peer's cache in doubt, or do not.
END_FOR_PEERS = "peers-suspected"
PEERS_CLEARED = "peers-cleared"
# An empty file, with which the agent says that it no longer needs this start's cache.
RELEASED = "released"
# An empty file, with which the agent asks the hook to make the cache readable to all users.
MAKE_READABLE = "make-readable"
