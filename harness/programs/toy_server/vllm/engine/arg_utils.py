from types import SimpleNamespace as Config

from toy_engine import setting


class EngineArgs:
    def __init__(self, model=None):
        self.model = model or setting("TOY_MODEL", "toy")
        self.nodes, self.node_rank = int(setting("TOY_NODES", "1")), int(setting("TOY_NODE_RANK", "0"))
        self.headless = self.node_rank > 0

    def create_engine_config(self):
        return Config(
            model_config=Config(
                model=self.model,
                hf_token=None,
                max_logprobs=20,
                enforce_eager=True,
                skip_tokenizer_init=False,
                runner_type=setting("TOY_RUNNER", "generate"),
                max_model_len=2048,
            ),
            scheduler_config=Config(max_num_seqs=64),
            parallel_config=Config(
                world_size=self.nodes,
                nnodes=self.nodes,
                node_rank=self.node_rank,
                data_parallel_size=1,
                data_parallel_size_local=1,
                data_parallel_rank=0,
                data_parallel_rank_local=0,
                distributed_executor_backend="mp",
            ),
            compilation_config=Config(cache_dir=""),
            device_config=Config(device_type="cpu"),
            kv_transfer_config=None,
        )
