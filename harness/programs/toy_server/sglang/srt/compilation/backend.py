from pathlib import Path

from sglang.srt.environ import envs


class SGLangBackend:
    def folder(self):
        return Path(envs.SGLANG_CACHE_DIR.get(), "torch_compile_cache")
