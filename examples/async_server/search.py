"""An `async def` evaluator only waits, so many run at once in the search's own event loop.

python search.py
"""

import json
import sys
from functools import partial
from pathlib import Path

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

import evo

SPACE = {
    "kernel": {"choices": ["rbf", "poly"]},
    "degree": {"low": 2, "high": 5, "when": {"kernel": ["poly"]}},
    "C": {"low": 0.01, "high": 100.0, "log": True},
    "gamma": {"low": 0.001, "high": 1.0, "log": True},
}


async def read_line(stream):
    return await BufferedByteReceiveStream(stream).receive_until(b"\n", 4096)


async def evaluate(port, job):
    async with await anyio.connect_tcp("127.0.0.1", port) as connection:
        await connection.send(json.dumps(job.config).encode() + b"\n")
        return json.loads(await read_line(connection))["val_acc"]


async def main():
    command = [sys.executable, Path(__file__).with_name("server.py")]
    async with await anyio.open_process(command, stderr=None) as server:
        try:
            port = int(await read_line(server.stdout))
            result = await evo.search_async(
                SPACE,
                partial(evaluate, port),
                metric="val_acc",
                direction="maximize",
                budget=16,
                workers=4,
                dir="runs/svm",
            )
        finally:
            server.terminate()
    print(f"Best accuracy {result.best.value:.3f}, with {result.best.config}")


if __name__ == "__main__":
    anyio.run(main)
