import asyncio
import json
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import toy_http
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.server_args import PortArgs
from toy_engine import say

FAKE_BOOTSTRAP_HOST = "nowhere"
_global_state = SimpleNamespace(tokenizer_manager=SimpleNamespace(), scheduler_info={"max_total_num_tokens": 1 << 16})


def get_parallel():
    return SimpleNamespace(dp_size=1)


def _wait_and_warmup():
    say(f"its own warm-up begins {'warm' if app.state.worker.restored else 'cold'}")


@asynccontextmanager
async def lifespan(app):
    threading.Thread(target=_wait_and_warmup, daemon=True).start()
    yield


app = toy_http.Application()
app.router = SimpleNamespace(lifespan_context=lifespan)


def launch_server(server_args):
    PortArgs.init_new(server_args)
    scheduler = Scheduler(server_args)
    worker = app.state.worker = scheduler.runner
    if server_args.node_rank:
        say(json.dumps(worker.status()))
        return worker.follow_leader()
    _global_state.tokenizer_manager.server_args = server_args
    app.execute = scheduler.run_event_loop

    async def run():
        async with app.router.lifespan_context(app):
            await toy_http.serve(app, toy_http.bind())

    return asyncio.run(run())
