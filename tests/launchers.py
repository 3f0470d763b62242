"""Commands that start two ranks on loopback."""

import json
import socket
import sys

from support import SCRIPTS

JOB = SCRIPTS / "torch_ranks.py"
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback on Linux too
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(*options, job=JOB, **costs):
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"]
    return [sys.executable, "-m", "torch.distributed.run", *place, *options, job, json.dumps(costs)]


def line_with(text):
    number = next(n for n, line in enumerate(JOB.read_text().splitlines(), 1) if text in line)
    return f"{JOB.name}:{number}"
