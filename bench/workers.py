"""Work in processes of its own, so that it runs in parallel and a crash loses nothing else."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

# CUDA does not survive a fork.
CONTEXT = multiprocessing.get_context("spawn")
# Workers are killed when they are done, which Python would warn of.
os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")

CORES = len(os.sched_getaffinity(0))


class Failure(Exception):
    """One job went wrong. The others go on."""

    @classmethod
    def of(cls, error: Exception) -> Failure:
        """For the exception that is being handled, whose last frames it prints."""
        traceback.print_exc(limit=-4)
        first_line = str(error).strip().partition("\n")[0]
        return cls(f"{type(error).__name__}: {first_line}")


def serve(connection: Connection, steps: Callable[..., Iterator[Any]], args: Any) -> None:
    # A group of its own lets the parent stop the compilers that it starts, too.
    os.setpgrp()
    # Libraries chatter on stdout, which is for results.
    os.dup2(2, 1)
    try:
        for result in steps(*args):
            connection.send(result)
            connection.recv()
    except EOFError:
        pass
    except Exception as error:  # noqa: BLE001 - whatever it is, the parent reports it
        connection.send(Failure.of(error))


class Worker:
    """Runs a generator in another process. It sleeps after each result until it is resumed."""

    def __init__(self, steps: Callable[..., Iterator[Any]], *args: Any) -> None:
        self.connection, theirs = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=serve, args=(theirs, steps, args))
        self.process.start()
        theirs.close()

    def result(self, deadline: float) -> Any:
        """The next result, which must come before `deadline`, in `time.monotonic` seconds."""
        try:
            is_ready = self.connection.poll(max(0, deadline - time.monotonic()))
            result = self.connection.recv() if is_ready else Failure("it ran out of time")
        except (EOFError, ConnectionError):
            result = Failure("its process died")
        if isinstance(result, Failure):
            self.stop()
            raise result
        return result

    def resume(self) -> None:
        # If it has died, the next call of `result` says so.
        with contextlib.suppress(ConnectionError):
            self.connection.send(None)

    def stop(self) -> None:
        if self.process.is_alive() and self.process.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
        self.process.join()


def single_step(function: Callable[..., Any], *args: Any) -> Iterator[Any]:
    yield function(*args)


def isolated(deadline: float, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, in another process."""
    if time.monotonic() >= deadline:
        raise Failure("there was no time left to start it")
    worker = Worker(single_step, function, *args)
    result = worker.result(deadline)
    worker.stop()
    return result
