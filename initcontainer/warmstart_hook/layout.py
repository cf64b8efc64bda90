"""The folder that engine and agent share, and the names of the messages that they leave each other in it."""

ROOT_VARIABLE = "WARMSTART_DIR"
WAIT_VARIABLE = "WARMSTART_WAIT_SECONDS"
PYTHONPATH_VARIABLE = "WARMSTART_PYTHONPATH"
DEFAULT_WAIT_SECONDS = 12.0

HOOK = "hook"
CACHE = "cache"
# It checks itself and is needed before the key is known, so it lies beside the cache and is linked into it.
MODELINFOS = "modelinfos"
STAGED = "staged"
TRASH = "trash"
STARTS = "starts"
# Caches of a worker whose key is not that of the start.
ASIDE = "aside"
PYTHONPATH = "pythonpath"
BUILDS = "builds"
# A pipe that wakes the agent.
WAKE_PIPE = "bell"
# The id of the latest start.
CURRENT = "current"
# Grows by a byte each time that a server is launched.
LAUNCHES = "launches"
# Followed by the name of a patch point that a server reached before its workers began.
REACHED = "reached-"
# Within the cache: the id of the start that wrote it.
OWNER = ".start"

# Locks. A process that holds one is alive, in whichever container.
MUTEX = "mutex.lock"
USERS = "users.lock"
FRONTEND = "frontend.lock"

# Within a start's folder. A name that ends with a dash is followed by a worker's tag.
ALIVE = "alive.lock"
IDENTITY = "identity"
JOINED = "joined-"
DECISION = "decision"
APPLIED = "applied"
WARM = "warm-"
ERROR = "error-"
FAULT = "fault-"
HANG = "hang-"
PROBE = "probe-"
VERDICT = "verdict"
SHARE = "share"
