import os
import signal

from sglang.srt.entrypoints import http_server
from sglang.srt.server_args import ServerArgs

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    http_server.launch_server(ServerArgs())
