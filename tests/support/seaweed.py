"""An S3 server on loopback, and rclone to look into it. Nothing here can reach a cloud."""

import json
import os
import socket
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from program import REPOSITORY, Options, execute, started, wait_until

TOOLS = REPOSITORY / ".env/storage/bin"
KEY, SECRET = "AKIATESTSONLOOPBACK0", "the-secret-that-no-file-may-hold"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def environment_for(port: int) -> dict[str, str]:
    """With all of these the AWS SDK looks nothing up, in files or on the network."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


@dataclass(frozen=True)
class Server:
    port: int

    def rclone(self, *arguments: object) -> str:
        """It takes s3://BUCKET/KEY."""
        settings = {"provider": "SeaweedFS", "access_key_id": KEY, "secret_access_key": SECRET}
        settings |= {"region": "us-east-1", "endpoint": f"http://127.0.0.1:{self.port}"}
        env = {f"RCLONE_S3_{name.upper()}": value for name, value in settings.items()}
        env |= environment_for(self.port) | {"RCLONE_CONFIG": "", "AWS_CA_BUNDLE": ""}
        words = [str(word).replace("s3://", ":s3:") for word in arguments]
        return execute(TOOLS / "rclone", *words, env=env).stdout

    def keys(self, url: str) -> set[str]:
        return set(self.rclone("lsf", "--recursive", "--files-only", url).splitlines())

    def open_uploads(self, bucket: str) -> list[str]:
        found = json.loads(self.rclone("backend", "list-multipart-uploads", bucket))
        return [upload["Key"] for uploads in found.values() for upload in uploads or []]


def answers(port: int) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}"
        )
    except urllib.error.HTTPError:
        return True
    except OSError:
        return False
    return True


@contextmanager
def s3_server(folder: Path, bucket: str) -> Iterator[Server]:
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for kind in ("", ".grpc") for part in parts]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags: Options = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": "127.0.0.1"}
    flags |= {"dir": folder, "s3": True, "s3.config": folder / "users.json", "s3.port.iceberg": 0}
    flags |= {"master.peers": "none"}  # It would otherwise wait for an election.
    flags |= {"master.telemetry": False, "master.volumeSizeLimitMB": 2048, "volume.max": "32"}
    flags |= {
        "volume.minFreeSpace": "0",
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "f.sock",
    }
    quiet: Options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with started(TOOLS / "weed", "server", flags, cwd=folder, **quiet) as process:
        server = Server(ports["s3.port"])
        wait_until(lambda: answers(server.port), process)
        server.rclone("mkdir", f"s3://{bucket}")
        server.rclone("copyto", folder / "users.json", f"s3://{bucket}/ready")  # Makes its volumes.
        yield server
