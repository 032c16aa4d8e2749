"""A Ray Serve deployment, which batches requests onto a model's family of shapes.

app = graphshot.serve.application("resnet50.shot")
handle = ray.serve.run(app)
outputs = handle.remote({"image": pixels}).result()
"""

import asyncio
import os
from collections.abc import Mapping
from typing import Any

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from ._batching import Arrays, Batcher, to_lists
from ._compile import compile, load
from ._native import BadInputError, MachineError

__all__ = ["application"]


def application(
    path: str | os.PathLike[str],
    *,
    replicas: int | None = None,
    device: str = "cuda",
    batch_wait_s: float = 0.002,
    deployment_options: Mapping[str, Any] | None = None,
    **compile_options: Any,
) -> serve.Application:
    """Serves a plan or a model, which every node must find at `path`.

    Each replica takes one GPU, and by default there is one for each GPU of the cluster. With
    `device="cpu"` they interpret a model. A request waits up to `batch_wait_s` for others to join
    it. `deployment_options` go to Ray, and all other options to `graphshot.compile`.
    """
    if device not in ("cuda", "cpu"):
        raise BadInputError(f"the device is cuda or cpu, not {device!r}; Ray chooses the GPUs")
    path = os.path.abspath(path)
    if _is_plan(path) and compile_options:
        raise BadInputError(f"{path} is compiled already, so it takes no {[*compile_options]}")
    if replicas is None:
        replicas = _count_gpus() if device == "cuda" else 1
    options: dict[str, Any] = {
        "name": "graphshot",
        "num_replicas": replicas,
        # Ray's default of 5 would cap the size of a batch.
        "max_ongoing_requests": 256,
        **(deployment_options or {}),
    }
    resources = {"num_gpus": int(device == "cuda"), **options.pop("ray_actor_options", {})}
    deployment: Any = serve.deployment(ray_actor_options=resources, **options)(_Replica)
    return deployment.bind(path, device, batch_wait_s, compile_options)


def _is_plan(path: str) -> bool:
    return path.lower().endswith(".shot")


def _count_gpus() -> int:
    if not ray.is_initialized():
        ray.init()
    count = int(ray.cluster_resources().get("GPU", 0))
    if count == 0:
        raise MachineError('the Ray cluster has no GPU; device="cpu" interprets a model')
    return count


class _Replica:
    def __init__(self, path: str, device: str, wait_s: float, options: dict[str, Any]) -> None:
        make: Any = load if _is_plan(path) else compile
        self._batcher = Batcher(make(path, device=device, **options))
        self._failure: MachineError | None = None
        batched: Any = self._run
        batched.set_max_batch_size(self._batcher.most_rows)
        batched.set_batch_wait_timeout_s(wait_s)

    async def __call__(self, request: Request | Mapping[str, Any]) -> Arrays | JSONResponse:
        """Takes arrays by name from a handle, or nested lists by name as JSON over HTTP."""
        if not isinstance(request, Request):
            return await self._answer(request)
        try:
            outputs = await self._answer(await request.json())
        except (BadInputError, ValueError) as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse({name: to_lists(array) for name, array in outputs.items()})

    async def _answer(self, feed: Mapping[str, Any]) -> Arrays:
        answer = await self._run(self._batcher.check(feed))
        if isinstance(answer, Exception):
            raise answer
        return answer

    @serve.batch
    async def _run(self, requests: list[Arrays]) -> list[Arrays | BadInputError]:
        try:
            return await asyncio.to_thread(self._batcher.run, requests)
        except MachineError as error:
            self._failure = error
            raise

    def check_health(self) -> None:
        """A CUDA context does not recover from a fault, so Ray must replace the replica."""
        if self._failure:
            raise self._failure
