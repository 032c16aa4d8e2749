# `dev` builds sooner, and `release` compiles models sooner.
PROFILE ?= release
PHOTO ?= tests/data/chelsea.png
PREFIX ?= /usr/local

BUILT = $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
GRAPHSHOT = cargo run --quiet --profile $(PROFILE) --
VENV := .venv/installed
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo classify sentences chat speak transcribe python-package install-c test test-rust test-c test-python packaging lint
.PHONY: gpu-suite gpu-test card workspace nvrtc browser

# Compiles an example for Hopper, and runs it on the GPU, or else on the interpreter.
demo: nvrtc
	$(GRAPHSHOT) compile examples/block.gsir --dim N=1 --precision f16 --arch sm_90a -o block.shot
	$(GRAPHSHOT) run examples/block.gsir --dim N=1 --precision f16

# Fetches ResNet-18, and classifies PHOTO.
classify: nvrtc
	cargo run --profile $(PROFILE) --features photos --example classify -- "$(PHOTO)"

# Fetches MiniLM, and says how alike the sentences FIRST and SECOND are.
sentences: export FIRST ?= A cat is sleeping on the sofa.
sentences: export SECOND ?= The kitten naps on a couch.
sentences: nvrtc
	cargo run --profile $(PROFILE) --example sentences -- -- "$$FIRST" "$$SECOND"

# Fetches SmolLM2, and has it answer QUESTION.
chat: export QUESTION ?= What is the capital of France?
chat: nvrtc
	cargo run --profile $(PROFILE) --example chat -- -- "$$QUESTION"

# Fetches a voice of Piper's, and speaks TEXT to speech.wav. Other text than this needs espeak-ng.
speak: export TEXT ?= Hello, this is a test of the speech system.
speak: python-package
	python examples/speak.py -- "$$TEXT"

# Fetches Whisper-tiny, and transcribes SPEECH, or else what `speak` says.
transcribe: python-package $(if $(SPEECH),,speak)
	python examples/transcribe.py -- "$(or $(SPEECH),speech.wav)"

python-package: nvrtc $(VENV)
	VIRTUAL_ENV=$(CURDIR)/.venv maturin develop --quiet --profile $(PROFILE)

# Puts the C library, its header, and its pkg-config and CMake files under PREFIX.
# Optimizing at link time keeps the static library under 2 MB.
install-c:
	cargo build --profile $(PROFILE) --config profile.release.lto=true --package graphshot-c
	bindings/c/install $(BUILT) "$(PREFIX)"

# Every test that needs no GPU. The Python tests use one too, if it is there.
test: test-rust test-c test-python

test-rust: workspace $(VENV)
	cargo test --workspace --no-fail-fast

test-c: override PROFILE = dev
test-c: workspace $(VENV)
	bindings/c/tests/run $(BUILT)

test-python: workspace browser $(VENV)
	VIRTUAL_ENV=$(CURDIR)/.venv maturin develop --quiet
	pytest --quiet

# Installs graphshot outside the checkout in each way that a user can. `release` also checks sizes.
packaging: workspace $(VENV)
	tests/packaging $(PROFILE)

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

gpu-test: nvrtc gpu-suite test-python
	tests/gpu/run
	bindings/c/tests/run $(or $(CARGO_TARGET_DIR),target)/debug gpu

# For a card that is new to graphshot: the GPU suite, and then some of the scoreboard, into card.json.
card: nvrtc gpu-suite
	pip install --quiet --requirement bench/requirements.txt
	tests/gpu/run; suite=$$?; \
	python bench/scoreboard.py --graphshot prebuilt/graphshot --json card.json \
		resnet18 resnet50 mobilenet_v2 bert vit smol_step attention product sort && exit $$suite

# All packages together, so that their dependencies get one set of features, and are built once.
workspace: override PROFILE = dev
workspace:
	cargo build --workspace
	$(BUILT)/graphshot setup --if-missing

nvrtc:
	$(subst --quiet,,$(GRAPHSHOT)) setup --if-missing

browser:
	command -v chromium && command -v chromedriver || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); $$sudo apt-get update -qq && \
		$$sudo apt-get install -qqy --no-install-recommends chromium chromium-driver fonts-dejavu-core; }

$(VENV): tests/requirements.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --requirement $<
	touch $@
