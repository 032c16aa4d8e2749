# `dev` builds sooner, and `release` compiles models sooner.
PROFILE ?= release
PHOTO ?= tests/data/chelsea.png

BUILT := $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
GRAPHSHOT := cargo run --quiet --profile $(PROFILE) --
VENV := .venv/installed
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo classify test lint gpu-suite gpu-test nvrtc

# Compiles an example for Hopper, and runs it on the GPU, or else on the interpreter.
demo: nvrtc
	$(GRAPHSHOT) compile examples/block.gsir --dim N=1 --precision f16 --arch sm_90a -o block.shot
	$(GRAPHSHOT) run examples/block.gsir --dim N=1 --precision f16

# Fetches ResNet-18, and classifies PHOTO.
classify: nvrtc
	cargo run --profile $(PROFILE) --features photos --example classify -- "$(PHOTO)"

# Every test that needs no GPU.
test: PROFILE = dev
test: nvrtc $(VENV)
	cargo test --workspace --no-fail-fast

lint: $(VENV)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features -- -D warnings
	ruff check .
	ruff format --check .
	mypy

# Fills prebuilt/ with all that tests/gpu/run needs, so that the GPU's machine needs no Rust.
gpu-suite: $(VENV)
	rm -rf prebuilt && mkdir prebuilt
	cargo build --profile $(PROFILE) --features photos --workspace --bins --examples
	install -s $(BUILT)/graphshot $(addprefix $(BUILT)/examples/,chain classify decode embed frames hosted latency pipeline) prebuilt
	cargo build --profile $(PROFILE) --features photos --workspace --test gpu \
		--message-format=json-render-diagnostics > $(BUILT)/gpu-suite.json
	install -s "$$(grep -o '[^"]*/deps/gpu-[0-9a-f]*"' $(BUILT)/gpu-suite.json | tr -d '"' | tail -n 1)" prebuilt/gpu
	python tests/onnx_cases.py $(BUILT)/onnx-cases
	tar -czf prebuilt/onnx-cases.tar.gz -C $(BUILT) onnx-cases

gpu-test: nvrtc gpu-suite
	tests/gpu/run

nvrtc:
	cargo run --profile $(PROFILE) -- setup --if-missing

$(VENV): tests/requirements.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --requirement $<
	touch $@
