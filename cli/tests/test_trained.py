"""T5-small with its published weights, whose residual stream reaches 24,000 on ordinary text.

The weights come from the Hugging Face hub, and stay in its client's cache.
"""

import json
import subprocess
import sys

from toolchain import BUILT, ROOT


def test_t5_in_f16_needs_no_other_flag(tmp_path):
    check = [sys.executable, ROOT / "bench/agree_language.py", "t5_encoder", "t5_decoder"]
    check += ["--precisions=f16", "--exporters=legacy", "--device=cpu"]
    check += [f"--graphshot={BUILT}/graphshot", f"--work={tmp_path}", f"--json={tmp_path}/rows"]
    said = subprocess.run(check, capture_output=True, text=True, check=False)
    assert said.returncode == 0, said.stdout + said.stderr
    errors = [row["error"] for row in json.loads((tmp_path / "rows").read_text())]
    assert len(errors) == 2
    # In f32 it is under 1e-5, so the lower bound shows that 16 bits were used.
    assert all(1e-4 < error < 2e-2 for error in errors), errors
