import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"


def rust(tool, source, folder):
    """Runs rustc or rustdoc on a crate that may use the libraries that `make workspace` built."""
    flags = ["--edition=2024", f"-Ldependency={BUILT / 'deps'}", f"--out-dir={folder}"]
    crates = ["graphshot", "graphshot_runtime"]
    flags += [f"--extern={name}={BUILT}/lib{name}.rlib" for name in crates]
    (folder / "user.rs").write_text(source)
    subprocess.run([tool, folder / "user.rs", *flags], cwd=ROOT, check=True)
