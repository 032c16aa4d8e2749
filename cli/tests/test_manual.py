"""The manual's examples, with no GPU, and with a small network in the place of each model."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from toolchain import ROOT, rust

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NETWORK = """<ir_version: 8, opset_import: ["": 17]>
network (float[{0}, 3, 224, 224] image) => (float[{0}, 3] logits) {{
  logits = ReduceMean<axes = [2, 3], keepdims = 0>(image)
}}"""
# What the examples take for granted.
RUST_FRAME = """
use graphshot::*;
pub fn example() -> Result<(), Box<dyn std::error::Error>> {{
    let pixels = vec![1f32; 3 * 224 * 224];
    {setting}
    {{ {block} }}
    Ok(())
}}"""
RUST_SESSION = """
    let (gpu, pixels) = (Device::new(0)?, Tensor::new(&[1, 3, 224, 224], pixels)?);
    let mut session = Engine::new(&Plan::load("resnet50.shot")?, gpu.clone())?.session()?;"""
C_FRAME = (
    "#include <stdio.h>\n{}\nvoid f(void *device_image, void *device_logits, void *stream) {{{}}}"
)


def blocks(language):
    pattern = rf"^```{language}\n(.*?)^```"
    texts = [page.read_text() for page in PAGES]
    found = [own for text in texts for own in re.findall(pattern, text, re.DOTALL | re.MULTILINE)]
    assert found
    return list(dict.fromkeys(found))


def shell(line):
    define = f'graphshot() {{ {shlex.quote(sys.executable)} -m graphshot "$@"; }}\n'
    return subprocess.run(
        ["bash", "-c", define + line], capture_output=True, text=True, check=False
    )


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    for name, batch in [("resnet18", "N"), ("resnet50", "N"), ("model", "batch")]:
        onnx.save(onnx.parser.parse_model(NETWORK.format(batch)), tmp_path / f"{name}.onnx")
    (tmp_path / ".local/share/bash-completion/completions").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.parametrize("block", blocks("sh"))
def test_commands(block):
    """What follows a command that needs a GPU is only parsed. tests/packaging tries the installers."""
    ending = ""
    for line in block.splitlines():
        line = line.partition("  #")[0].replace("~/", "./")
        if line.startswith("make "):
            assert shell(f"{line} --dry-run -C {shlex.quote(str(ROOT))}").returncode == 0, line
        elif line.startswith("graphshot "):
            said = shell(line + ending)
            if said.returncode == 3 and re.search("graphshot (bench|profile)|--tune", line):
                ending = " --help"
            else:
                assert said.returncode == 0, f"{line}\n{said.stderr}"


@pytest.mark.parametrize("block", blocks("gsir"))
def test_programs(block):
    Path("example.gsir").write_text(block)
    dims = "--dim N=8" if "[N" in block else ""
    said = shell(f"graphshot verify example.gsir {dims}")
    assert said.returncode == 0, said.stdout + said.stderr


@pytest.mark.filterwarnings("ignore::graphshot.InterpreterWarning")
@pytest.mark.parametrize("block", blocks("python"))
def test_python(block):
    import torch

    pixels = np.ones((1, 3, 224, 224), np.float32)
    names = {"pixels": pixels, "torch": torch, "image": torch.from_numpy(pixels)}
    names["model"] = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    compile(block, "example", "exec")
    # Serving a plan needs a GPU, so only the imports of that example run.
    imports, serves, _ = block.partition("handle = serve.run(")
    exec(imports, names)  # noqa: S102
    if not serves:
        np.testing.assert_allclose(names["logits"], np.ones((1, 3)), rtol=1e-3)


def test_rust(tmp_path):
    """Each example runs until it asks for a GPU."""
    source, calls = "#![allow(unused)]", ""
    for number, block in enumerate(blocks("rust")):
        setting = RUST_SESSION if "&gpu" in block else ""
        source += f"mod m{number} {{ {RUST_FRAME.format(setting=setting, block=block)} }}"
        calls += f"m{number}::example(),"
    source += f"""fn main() {{
        for error in [{calls}].into_iter().filter_map(Result::err) {{
            let lacks = error.downcast_ref().is_some_and(graphshot::Error::is_machine_fault);
            assert!(lacks, "{{error}}");
        }}
    }}"""
    rust("rustc", source, tmp_path)
    assert shell("graphshot compile resnet50.onnx --dim N=1").returncode == 0
    subprocess.run(["./user"], check=True)


@pytest.mark.parametrize("block", blocks("c"))
def test_c(block):
    Path("example.c").write_text(C_FRAME.format(*block.split("\n\n", 1)))
    flags = ["-std=c11", "-Wall", "-Werror", f"-I{ROOT}/bindings/c/include"]
    subprocess.run(["cc", "-c", *flags, "example.c"], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]
