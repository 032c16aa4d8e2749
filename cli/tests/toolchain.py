import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def rust(tool, source, folder):
    """Runs rustc or rustdoc on a crate that may use the libraries that `make workspace` built."""
    built = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
    flags = ["--edition=2024", f"-Ldependency={built / 'deps'}", f"--out-dir={folder}"]
    crates = ["graphshot", "graphshot_runtime"]
    flags += [f"--extern={name}={built}/lib{name}.rlib" for name in crates]
    (folder / "user.rs").write_text(source)
    subprocess.run([tool, folder / "user.rs", *flags], cwd=ROOT, check=True)
