"""A session, as the backend calls it."""

from typing import Any, NoReturn

from .._native import BadInputError
from .._session import LIVE, Session

_CURE = ". Compile with "


class Piece:
    """Its errors name the backend's options, since the command's flags are no use to its user."""

    def __init__(self, session: Session, names: list[str], precision: str | None) -> None:
        self._session, self._names = session, names
        self._wider = "bf16" if precision == "f16" else "f32"
        LIVE.discard(session)
        LIVE.add(self)

    def run(self, inputs: tuple[Any, ...]) -> list[Any]:
        try:
            return self._session.run(None, dict(zip(self._names, inputs, strict=True)))
        except BadInputError as error:
            self._raise(error)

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
