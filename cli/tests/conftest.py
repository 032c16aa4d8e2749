import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def rust(tmp_path):
    """Runs rustc or rustdoc on a crate that may use the libraries that `make workspace` built."""
    built = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
    flags = ["--edition=2024", f"-Ldependency={built / 'deps'}", f"--out-dir={tmp_path}"]
    flags += [
        f"--extern={name}={built}/lib{name}.rlib" for name in ("graphshot", "graphshot_runtime")
    ]

    def run(tool, source):
        (tmp_path / "user.rs").write_text(source)
        subprocess.run([tool, tmp_path / "user.rs", *flags], cwd=ROOT, check=True)

    return run
