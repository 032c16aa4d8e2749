"""Joins requests along their first axis, to fill the members of a family of shapes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _host
from ._native import BadInputError
from ._session import Session

Arrays = dict[str, NDArray[Any]]


class Batcher:
    """The model must treat rows independently: those of one batch come from different callers."""

    def __init__(self, session: Session) -> None:
        if session.get_states():
            raise BadInputError("a model with state cannot be shared between callers")
        self._session = session
        # The batch sizes that there are for each shape of a row.
        self._sizes: dict[object, list[int]] = defaultdict(list)
        for inputs, outputs in session.family:
            ports = [*inputs, *outputs]
            if not inputs or any(not p.shape or p.shape[0] != ports[0].shape[0] for p in ports):
                listed = ", ".join(map(str, ports))
                raise BadInputError(f"every input and output must have the batch first: {listed}")
            self._sizes[tuple(port.shape[1:] for port in inputs)].append(ports[0].shape[0])
        self.most_rows = max(map(max, self._sizes.values()))

    def check(self, feed: Mapping[str, Any]) -> Arrays:
        """A request as `run` takes it. A bad one is refused here, before it can join others."""
        ports = self._session.get_inputs()
        if not isinstance(feed, Mapping) or {*feed} != {port.name for port in ports}:
            raise BadInputError(f"a request maps these names to arrays: {[p.name for p in ports]}")
        request = {port.name: _host.as_array(feed[port.name], port) for port in ports}
        rows = {len(array) if array.ndim else 0 for array in request.values()}
        most = max(self._sizes.get(_row_shapes(request), [0]))
        if len(rows) > 1 or not 0 < min(rows) <= most:
            given = ", ".join(f"`{name}` {list(array.shape)}" for name, array in request.items())
            members = (", ".join(map(str, inputs)) for inputs, _ in self._session.family)
            raise BadInputError(f"{given} does not fit in ({') or ('.join(members)})")
        return request

    def run(self, requests: Sequence[Arrays]) -> list[Arrays | BadInputError]:
        """One answer for each request, in order."""
        batches: dict[object, list[list[int]]] = defaultdict(lambda: [[]])
        for index, request in enumerate(requests):
            shapes = _row_shapes(request)
            rows = sum(_rows(requests[other]) for other in [*batches[shapes][-1], index])
            if rows > max(self._sizes[shapes]):
                batches[shapes].append([])
            batches[shapes][-1].append(index)
        answers: dict[int, Arrays | BadInputError] = {}
        for batch in (batch for own in batches.values() for batch in own):
            answers.update(zip(batch, self._isolate([requests[at] for at in batch]), strict=True))
        return [answers[index] for index in range(len(requests))]

    def _isolate(self, batch: list[Arrays]) -> Sequence[Arrays | BadInputError]:
        """Bad data, such as an index out of range, fails only the request that holds it."""
        try:
            return self._run_together(batch)
        except BadInputError as error:
            return [error] if len(batch) == 1 else [self._isolate([own])[0] for own in batch]

    def _run_together(self, batch: list[Arrays]) -> list[Arrays]:
        ends = np.cumsum([_rows(request) for request in batch])
        size = min(size for size in self._sizes[_row_shapes(batch[0])] if size >= ends[-1])
        # A real row is valid data, which zeros might not be.
        padding = [{name: array[-1:] for name, array in batch[-1].items()}] * int(size - ends[-1])
        feed = {name: np.concatenate([own[name] for own in batch + padding]) for name in batch[0]}
        names = [port.name for port in self._session.get_outputs()]
        parts = [np.split(output, ends) for output in self._session.run(None, feed)]
        return [
            {name: own[index] for name, own in zip(names, parts, strict=True)}
            for index in range(len(batch))
        ]


def _rows(request: Arrays) -> int:
    return len(next(iter(request.values())))


def _row_shapes(request: Arrays) -> object:
    return tuple(array.shape[1:] for array in request.values())


def to_lists(array: NDArray[Any]) -> Any:
    """For JSON, which has no NaN and no infinities, so those become strings."""
    is_special = ~np.isfinite(array)
    if not is_special.any():
        return array.tolist()
    boxed = array.astype(object)
    boxed[is_special] = [str(number).replace("nan", "NaN") for number in boxed[is_special]]
    return boxed.tolist()
