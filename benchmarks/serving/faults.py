"""Faults under load, with two replicas. Fails if acknowledged feedback is lost, or a swap fails a request."""

import argparse
import asyncio
import itertools
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from servers import post, rlrecsys_serve

import rlrecsys

CLIENTS, SECONDS = 8, 4
REQUEST = b'POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n{"user":1}'


class Load:
    """Clients that ask for a list and click its first item, again and again."""

    def __init__(self, port):
        self.port, self.acknowledged, self.users = port, [], itertools.count()

    @contextmanager
    def during(self, name):
        statuses, models, stop = Counter(), set(), threading.Event()
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self._visit, stop, models) for _ in range(CLIENTS)]
            try:
                time.sleep(1)
                yield statuses
                time.sleep(SECONDS)
            finally:
                stop.set()
        statuses.update(status for client in clients for status in client.result())
        print(f"{name}: statuses {dict(statuses)}, {len(models)} models", flush=True)

    def _visit(self, stop, models):
        statuses = []
        while not stop.is_set():
            status, reply = post(self.port, "/recommend", {"user": f"load {next(self.users) % 2000}"})
            statuses.append(status)
            if reply is None:
                time.sleep(0.1)
                continue
            models.add(reply["model"])
            click = {"impression": reply["impression"], "item": reply["items"][0]["item"]}
            statuses.append(post(self.port, "/feedback", click)[0])
            if statuses[-1] == 200:
                self.acknowledged.append(reply["impression"])
        return statuses


def burst(port, size=3000):
    """More requests at once than two replicas' queues hold."""

    async def ask(reader, writer):
        began = time.perf_counter()
        writer.write(REQUEST)
        status = int((await reader.readline()).split()[1])
        writer.close()
        return status, time.perf_counter() - began

    async def all_at_once():
        connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(size)]
        return await asyncio.gather(*itertools.starmap(ask, connections))

    answers = asyncio.run(all_at_once())
    for status, count in Counter(status for status, _ in answers).items():
        slowest = max(seconds for each, seconds in answers if each == status)
        print(f"a burst of {size:,}: {count:,} got {status}, within {slowest:.1f} s", flush=True)


def replicas(server):
    def is_replica(process):
        with suppress(psutil.Error):
            return "Recommendations" in " ".join(process.cmdline())

    return list(filter(is_replica, server.children(recursive=True)))


def main(folder, store):
    runs = [folder / "first", folder / "second"]
    rlrecsys.simulate("shop", folder / "log.parquet", visits=300)
    for seed, run in enumerate(runs):
        settings = {"user_model.updates": 25}
        rlrecsys.train(folder / "log.parquet", run, algo="click-greedy", seed=seed, settings=settings)
    command = [runs[0], "--replicas", 2, "--store", store or folder / "store.sqlite"]
    with ExitStack() as stack:
        port, server = stack.enter_context(rlrecsys_serve(*command))
        load = Load(port)
        with load.during("swap, rollback, swap") as statuses:
            for action, body in [
                ("swap", {"run": str(runs[1])}),
                ("rollback", None),
                ("swap", {"run": str(runs[1])}),
            ]:
                assert post(port, f"/admin/{action}", body)[0] == 200
                time.sleep(1)
        assert set(statuses) == {200}
        with load.during("1,000 clients hang up") as statuses:
            for length in itertools.islice(itertools.cycle([-5, None]), 1000):
                with socket.create_connection(("127.0.0.1", port)) as impatient:
                    impatient.sendall(REQUEST[:length])
                    time.sleep(0.002)
        assert set(statuses) == {200}
        burst(port)
        with load.during("a replica is killed"):
            replicas(server)[0].kill()
        with load.during("the server is killed and restarted"):
            children = server.children(recursive=True)
            for process in [server, *replicas(server)]:
                process.kill()
            left = [
                each for each in psutil.wait_procs(children, 30)[1] if each.status() != psutil.STATUS_ZOMBIE
            ]
            print(f"processes left by the killed server: {[process.name() for process in left]}")
            for process in left:
                process.kill()
            stack.enter_context(rlrecsys_serve(*command, port=port))
        assert post(port, "/recommend", {"user": 1})[1]["model"] == rlrecsys.load(runs[1]).model
    clicks = Counter(
        rlrecsys.export(runs[0], store=command[-1], wait_minutes=0).log.filter(click=1)["impression"]
    )
    wrong = sum(clicks[impression] != 1 for impression in load.acknowledged)
    print(f"{len(load.acknowledged):,} reports were acknowledged, and {wrong} are lost or doubled")
    assert not wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="the URL of an empty PostgreSQL database; by default SQLite")
    with TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().store)
