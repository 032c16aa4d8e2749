"""The command on a terminal and in a shell."""

import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "graphshot"]
COMPILE = ["compile", "model.gsir"]
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    (tmp_path / "model.gsir").write_text("graph g(x: f32[4]) -> (y = exp(x)) {}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for name in ("NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"):
        monkeypatch.delenv(name, raising=False)


def on_terminal(words):
    """What the command writes to standard error, where that is a terminal."""
    screen, terminal = pty.openpty()
    with subprocess.Popen(COMMAND + words, stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        shown = b""
        # Linux reports the end as an error.
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
            while chunk := file.read(4096):
                shown += chunk
    return shown.decode()


def test_a_terminal_gets_progress_and_a_pipe_gets_none():
    assert re.search(r"compiling \[=+\] 3/3 kernels", on_terminal(COMPILE))
    piped = subprocess.run(COMMAND + COMPILE, capture_output=True, text=True, check=True)
    assert re.fullmatch(r"note: no supported GPU[ -~]*\n", piped.stderr)


@pytest.mark.parametrize("words", [COMPILE, ["run", "absent.gsir"], ["no-such-verb"]])
def test_no_color_turns_colour_off(words, monkeypatch):
    assert COLOUR.search(on_terminal(words))
    monkeypatch.setenv("NO_COLOR", "1")
    assert not COLOUR.search(on_terminal(words))


@pytest.mark.parametrize(
    ("line", "completed"), [("graphshot rep", "report"), ("graphshot run --prec", "--precision")]
)
def test_bash_completes_verbs_and_flags(line, completed):
    script = subprocess.check_output([*COMMAND, "completions", "bash"], text=True)
    words = line.split()
    script += f"""
        COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}
        _graphshot graphshot {words[-1]} {words[-2]}; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output("bash", input=script, text=True).strip() == completed
