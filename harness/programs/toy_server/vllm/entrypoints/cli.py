import asyncio
import json

from toy_engine import say
from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints import api_server
from vllm.v1.worker.worker_base import start_worker


def serve():
    arguments = EngineArgs()
    api_server.validate_parsed_serve_args(arguments)
    config = arguments.create_engine_config()
    if arguments.headless:
        worker = start_worker(config)
        say(json.dumps(worker.status()))
        return worker.follow_leader()
    sock = api_server.setup_server(arguments)
    worker = start_worker(config)

    async def run():
        await api_server.serve_http(api_server.application(config, worker), sock)

    return asyncio.run(run())
