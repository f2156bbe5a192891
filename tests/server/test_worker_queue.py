"""The queue before the workers."""

import asyncio
import tempfile
from contextlib import closing
from pathlib import Path

from sparkcf.server import worker_queue
from sparkcf.server.messages import Answer


def test_under_overload_no_workers_time_goes_to_a_request_that_is_given_up(monkeypatch):
    monkeypatch.setattr(worker_queue, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr(worker_queue, "_MOST_CONNECTIONS", 1)
    begun = []

    async def work(reader, writer):
        with closing(writer):
            begun.append(await reader.read())
            await asyncio.sleep(0.06)
            writer.write(Answer(200, b"{}").packed())

    async def flood(address):
        async with await asyncio.start_unix_server(work, address):
            queue = worker_queue.WorkerQueue(address)
            return await asyncio.gather(*(queue.ask("recommend", b"{}") for _ in range(30)))

    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket's address
        statuses = [answer.status for answer in asyncio.run(flood(Path(folder, "lists")))]
    assert set(statuses) == {200, 503}
    assert statuses.count(200) == len(begun)
