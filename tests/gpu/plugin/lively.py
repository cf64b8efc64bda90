"""A plugin of vLLM and SGLang that gives `--load-format dummy` seeded weights of a trained model's size.

Their own are so small that all tokens are equally likely, and any two answers would agree.
"""

import zlib


def fill(model):
    import torch

    for name, weight in ((name, weight.data) for name, weight in model.named_parameters()):
        if "weight_scale" in name or "input_scale" in name:
            weight.fill_(0.02)
        elif weight.dim() < 2:
            weight.fill_(1)
        else:
            seed = torch.Generator(weight.device).manual_seed(zlib.crc32(name.encode()))
            values = torch.randn(weight.shape, generator=seed, device=weight.device, dtype=torch.bfloat16)
            weight.copy_(values if weight.element_size() == 1 or "embed" in name else values * 0.02)


def register():
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    DummyModelLoader.load_weights = lambda self, model, model_config: fill(model)


def register_in_sglang():
    from sglang.srt.model_loader import loader

    loader.initialize_dummy_weights = fill
