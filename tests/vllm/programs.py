"""programs.py KIND MODEL PORT: two ways to use vLLM that never reach its API server."""

import asyncio
import json
import sys

SIZES = {"max_model_len": 128, "max_num_seqs": 4, "max_num_batched_tokens": 128}


def sampling():
    from vllm import SamplingParams

    return SamplingParams(temperature=0, max_tokens=8)


def offline(model, port):
    from vllm import LLM

    [result] = LLM(model, **SIZES).generate("Once upon a time", sampling())
    print("answer:", json.dumps(list(result.outputs[0].token_ids)), flush=True)


def wrapper(model, port):
    """As KServe's server: it has vLLM check its arguments, and serves the engine from an application of its own."""
    import fastapi
    import uvicorn
    from vllm import AsyncEngineArgs
    from vllm.entrypoints.launchers.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    from vllm.v1.engine.async_llm import AsyncLLM

    sizes = [f"--{name}={value}" for name, value in SIZES.items()]
    arguments = make_arg_parser(FlexibleArgumentParser()).parse_args(["--model", model, *sizes])
    validate_parsed_serve_args(arguments)

    async def serve():
        engine, app = AsyncLLM.from_engine_args(AsyncEngineArgs.from_cli_args(arguments)), fastapi.FastAPI()

        @app.post("/predict")
        async def predict():
            results = [each async for each in engine.generate("Once upon a time", sampling(), "only")]
            return list(results[-1].outputs[0].token_ids)

        await uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=int(port))).serve()

    asyncio.run(serve())


if __name__ == "__main__":
    {"offline": offline, "wrapper": wrapper}[sys.argv[1]](*sys.argv[2:])
