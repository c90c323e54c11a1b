"""Prints the CPU time, in nanoseconds, of one of asyncio's basic operations.

Arguments: operation, pending, rounds. workloads.go describes the operations.
"""

import asyncio
import os
import queue
import random
import sys
import threading
import time
from collections.abc import Callable

Round = Callable[[], None]


class Run:
    def __init__(self, pending: int, rounds: int) -> None:
        self.loop = asyncio.new_event_loop()
        self.pending = pending
        self.rounds = rounds
        self.counted = 0
        self.finished = -1
        self.began = 0
        self.took = 0
        self.round: Round = lambda: None

    def count(self, _: object = None) -> None:
        self.counted += 1

    def next(self) -> None:
        self.finished += 1
        if self.finished == 1:
            self.began = time.process_time_ns()
        elif self.finished == 1 + self.rounds:
            self.took = time.process_time_ns() - self.began
            self.loop.stop()
            return
        self.round()


def calls(run: Run, schedule: Callable[[Round], object]) -> Round:
    count = run.count

    def one_round() -> None:
        for _ in range(run.pending):
            schedule(count)
        schedule(run.next)

    return one_round


def call_soon(run: Run) -> Round:
    return calls(run, run.loop.call_soon)


def post(run: Run) -> Round:
    return calls(run, run.loop.call_soon_threadsafe)


def post_from_thread(run: Run) -> Round:
    one_round = post(run)
    asked: queue.SimpleQueue[None] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            asked.get()
            one_round()

    threading.Thread(target=serve, daemon=True).start()
    return lambda: asked.put(None)


def timer(run: Run) -> Round:
    delays = [-random.random() for _ in range(run.pending)]
    call_later, count = run.loop.call_later, run.count

    def one_round() -> None:
        for delay in delays:
            call_later(delay, count)
        call_later(0, run.next)

    return one_round


def complete(run: Run, futures: list[asyncio.Future[int]]) -> None:
    for i, each in enumerate(futures):
        each.set_result(i)
    run.loop.call_soon(run.next)


def future(run: Run) -> Round:
    create_future, count = run.loop.create_future, run.count

    def one_round() -> None:
        futures = [create_future() for _ in range(run.pending)]
        for each in futures:
            each.add_done_callback(count)
        complete(run, futures)

    return one_round


def await_(run: Run) -> Round:
    create_future = run.loop.create_future
    futures: list[asyncio.Future[int]] = [create_future()] * run.pending

    async def wait(i: int) -> None:
        while True:
            futures[i] = create_future()
            await futures[i]
            run.counted += 1

    for i in range(run.pending):
        run.loop.create_task(wait(i))
    return lambda: complete(run, futures)


WORKLOADS: dict[str, Callable[[Run], Round]] = {
    "CallSoon": call_soon,
    "Post": post,
    "PostFromThread": post_from_thread,
    "Timer": timer,
    "Future": future,
    "Await": await_,
}


def main(name: str, pending: int, rounds: int) -> None:
    run = Run(pending, rounds)
    run.round = WORKLOADS[name](run)
    run.loop.call_soon(run.next)
    run.loop.run_forever()

    want = (1 + rounds) * pending
    if run.counted != want:
        sys.exit(f"{name} finished {run.counted} operations of {want}")
    print(run.took / (rounds * pending), flush=True)
    os._exit(0)  # a million pending tasks would each log a warning


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
