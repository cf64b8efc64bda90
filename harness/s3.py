"""Real S3 servers on loopback."""

import os
import secrets
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from harness.tools import TESTBED, eventually, free_port, program
from warmstart.stores.s3 import S3Settings, S3Store

ACCESS_KEY, SECRET_KEY = "GK000000000000000000000001", f"{1:064d}"
CREDENTIALS = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}


@dataclass
class Server:
    endpoint: str

    def client(self):
        config = Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})
        return boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, config=config, **CREDENTIALS)

    def new_bucket(self):
        name = f"test-{secrets.token_hex(4)}"
        self.client().create_bucket(Bucket=name)
        return name

    def store(self, bucket, **settings):
        defaults = {"endpoint": self.endpoint, "region": "us-east-1", "path_style": True}
        return S3Store(S3Settings(bucket, **defaults | settings), CREDENTIALS)

    def environment(self):
        keys = {name.upper(): value for name, value in CREDENTIALS.items()}
        return {**keys, "AWS_ENDPOINT_URL": self.endpoint, "AWS_DEFAULT_REGION": "us-east-1"}

    def answers(self):
        try:
            self.client().put_object(Bucket=self.new_bucket(), Key="ready", Body=b".")
        except (BotoCoreError, ClientError):
            return False
        return True


@contextmanager
def serve(kind, folder):
    """`kind` is minio, weed or garage."""
    port, folder = free_port(), Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    environment = {**os.environ, "S3_BIN": str(Path(program(kind)).parent)}
    with (folder / "log").open("w") as log:
        command = [TESTBED / "s3.sh", kind, folder, "127.0.0.1", str(port)]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        server = Server(f"http://127.0.0.1:{port}")
        eventually(server.answers, 90, f"{kind} answers", pause=0.3)
        yield server
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
