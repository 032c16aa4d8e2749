import itertools

import pytest

import graphshot


def has_gpu():
    try:
        return bool(graphshot._native.gpu_arch(0))
    except graphshot.MachineError:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="it needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture
def runs(monkeypatch):
    """The sessions that have run, so that no test passes on PyTorch alone."""
    sessions, run = [], graphshot.Session.run
    monkeypatch.setattr(graphshot.Session, "run", lambda *a: sessions.append(a[0]) or run(*a))
    return sessions


@pytest.fixture
def write(tmp_path):
    """Saves a program, and returns its path."""
    numbers = itertools.count()

    def write(text):
        path = tmp_path / f"{next(numbers)}.gsir"
        path.write_text(text)
        return path

    return write


@pytest.fixture
def affine(write):
    return write("graph affine(x: f32[N, 2]) -> (y = relu(2 * x + 1), total = sum(x)) {}")


@pytest.fixture
def lookup(write):
    table = "constant(f32[3], [10, 20, 30])"
    return write(f"graph lookup(i: i64[N]) -> (y = gather({table}, i, 0)) {{}}")
