"""Keeps tests, demos and benchmarks away from the user's own credentials, cluster and stores."""

import os


def isolate(folder):
    for name in [name for name in os.environ if name.startswith(("AWS_", "KUBERNETES_"))]:
        del os.environ[name]
    for name in ("WARMSTART_STORE", "WARMSTART_SIGNING_KEY", "WARMSTART_TRUSTED_KEYS", "HF_TOKEN"):
        os.environ.pop(name, None)
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
        KUBECONFIG=f"{folder}/no-kubeconfig",
        XDG_CONFIG_HOME=f"{folder}/config",
        XDG_DATA_HOME=f"{folder}/data",
        VLLM_NO_USAGE_STATS="1",
        DO_NOT_TRACK="1",
    )
