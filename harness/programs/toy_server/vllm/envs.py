VLLM_DISABLE_COMPILE_CACHE = False


def compile_factors():
    return {}
