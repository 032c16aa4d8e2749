"""A session, as the backend calls it."""

from typing import Any, NoReturn

import torch

from .._libraries import ALIGNMENT
from .._native import BadInputError
from .._session import LIVE, Session

_CURE = ". Compile with "


class Piece:
    """Its errors name the backend's options, since the command's flags are no use to its user."""

    def __init__(self, session: Session, precision: str | None) -> None:
        self._first_state = len(session.get_inputs())
        self._session = session._with_lent_states()
        self._names = [port.name for port in self._session.get_inputs()]
        self._wider = "bf16" if precision == "f16" else "f32"
        LIVE.discard(self._session)
        LIVE.add(self)

    def run(self, inputs: tuple[Any, ...]) -> list[Any]:
        """The last inputs are the states, which it updates."""
        states = inputs[self._first_state :]
        if not states:
            return self._run(inputs)
        lent = list(map(_lendable, states))
        torch.autograd.graph.increment_version(states)
        results = self._run((*inputs[: self._first_state], *lent))
        for state, updated in zip(states, lent, strict=True):
            if updated is not state:
                state.copy_(updated)
        return results

    def _run(self, inputs: tuple[Any, ...]) -> list[Any]:
        try:
            return self._session.run(None, dict(zip(self._names, inputs, strict=True)))
        except BadInputError as error:
            self._raise(error)

    def refit(self, weights: dict[str, Any]) -> None:
        self._session.refit(weights)

    def wait(self) -> None:
        try:
            self._session.wait()
        except BadInputError as error:
            self._raise(error)

    def _raise(self, error: BadInputError) -> NoReturn:
        fault, has_cure, _ = str(error).rpartition(_CURE)
        if not has_cure:
            raise error
        raise BadInputError(f'{fault}{_CURE}options={{"precision": "{self._wider}"}}') from None


def _lendable(state: Any) -> Any:
    """The tensor, or a copy of one that the session would copy itself and so lose its writes."""
    if state.is_contiguous() and state.data_ptr() % ALIGNMENT == 0 and not state.is_neg():
        return state
    return state.clone(memory_format=torch.contiguous_format)
