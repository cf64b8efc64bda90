import sglang.srt.arg_groups.arg_utils  # noqa: F401
from toy_engine import setting

_UNSET = (
    *("trust_remote_code", "dllm_algorithm", "checkpoint_engine_wait_weights_before_ready", "ep_join_mode"),
    *("max_total_tokens", "max_running_requests", "enable_deterministic_inference", "enable_torch_compile"),
    *("revision", "speculative_algorithm", "skip_tokenizer_init", "radix_cache_backend"),
)


class ServerArgs:
    def __init__(self):
        self.model_path, self.port, self.device = setting("TOY_MODEL", "toy"), setting("TOY_PORT"), "cpu"
        self.nnodes, self.node_rank = int(setting("TOY_NODES", "1")), int(setting("TOY_NODE_RANK", "0"))
        self.tp_size, self.pp_size, self.dp_size, self.disaggregation_mode = self.nnodes, 1, 1, "null"
        self.max_queued_requests = int(setting("TOY_QUEUE", "0")) or None
        self.enable_flexkv = bool(setting("TOY_FLEXKV"))
        self.encoder_only = bool(setting("TOY_ENCODER_ONLY"))

    def resolved_dict(self):
        return {**dict.fromkeys(_UNSET), **vars(self)}


class PortArgs:
    @staticmethod
    def init_new(server_args):
        return PortArgs()
