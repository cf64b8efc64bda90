from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.server_args import ServerArgs

if __name__ == "__main__":
    Scheduler(ServerArgs())
