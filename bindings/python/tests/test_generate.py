"""Language models from their folders, against transformers."""

import collections
import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

import graphshot

WORDS = [f"w{number}" for number in range(200)]
LONG_PROMPT = " ".join(WORDS[at * at % 197] for at in range(150))
SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "eos_token_id": None,
}
ORIGINAL = {"factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0} | ORIGINAL
FAMILIES = {
    "llama2": ("llama", {"num_key_value_heads": 4}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    "llama3": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 256}),
    "mistral": ("mistral", {"sliding_window": 20}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 16, "rope_parameters": {"rope_type": "yarn"} | ORIGINAL}),
}


def save(folder, family="llama", dtype=torch.float32, shard="1GB", **settings):
    """A random model, whose tokens are the WORDS."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(1.0 if "norm" in name else 0.0, 0.2)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    ids = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def amend(path, **settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def ids_of(text):
    return [WORDS.index(word) for word in text.split()]


def greedy(model, prompt, count=12, **settings):
    given = torch.tensor([ids_of(prompt)])
    mask = torch.ones_like(given)
    whole = model.generate(given, attention_mask=mask, max_new_tokens=count, **settings)
    return whole[0, given.shape[1] :].tolist()


def drawn(session, prompt, max_tokens=12, **options):
    return ids_of("".join(session.generate(prompt, max_tokens=max_tokens, **options)))


def command(*words):
    line = [sys.executable, "-m", "graphshot", *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@pytest.fixture
def model(tmp_path):
    return save(tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_gives_the_tokens_and_logits_of_transformers(name, tmp_path, device):
    family, settings = FAMILIES[name]
    model = save(tmp_path, family, shard="40KB", **settings)
    assert (tmp_path / "model.safetensors.index.json").exists()
    session = graphshot.compile(tmp_path, device=device)
    assert drawn(session, LONG_PROMPT) == greedy(model, LONG_PROMPT)

    tokens = np.array(ids_of(LONG_PROMPT)[:128])
    feed = {"given": 100, "at": 0, "temperature": 0.0, "top_k": 0, "top_p": 1.0, "seed": 0}
    [logits] = session.run(["logits"], feed | {"tokens": tokens})
    expected = model(torch.from_numpy(tokens[None, :100])).logits[0, -1]
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_an_older_config_reads_the_same(tmp_path):
    model = save(tmp_path, rope_parameters=dict(LLAMA3))
    older = {"type": "llama3"} | {key: LLAMA3[key] for key in LLAMA3 if "rope" not in key}
    amend(tmp_path / "config.json", rope_parameters=None, rope_scaling=older, rope_theta=500)
    path = tmp_path / "config.json"
    path.write_text("\ufeff" + path.read_text())
    session = graphshot.compile(tmp_path, device="cpu")
    assert drawn(session, LONG_PROMPT) == greedy(model, LONG_PROMPT)


def test_the_checkpoint_s_type_is_the_default_precision(tmp_path):
    save(tmp_path, dtype=torch.bfloat16)
    for flags, cache in [([], "bf16"), (["--precision=f32"], "f32")]:
        listing = command("compile", tmp_path, "--emit=ir", "--context=50", *flags).stdout
        assert f"state keys.0: {cache}[2, 50, 8]" in listing


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1.0, 0, 1.0), (0.7, 12, 1.0), (1.3, 30, 0.6)]
)
def test_sampled_frequencies_match_the_softmax(model, tmp_path, device, temperature, top_k, top_p):
    scores = model(torch.tensor([[3]])).logits[:, -1] / temperature
    scores = transformers.TopKLogitsWarper(top_k or len(WORDS))(None, scores)
    chances = transformers.TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0].double().numpy()
    session = graphshot.compile(tmp_path, context=2, device=device)
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    draws = 4000
    counts = collections.Counter(
        drawn(session, "w3", 1, seed=n, **options)[0] for n in range(draws)
    )
    assert all(chances[token] > 0 for token in counts)
    common = np.flatnonzero(chances * draws > 10)
    found, expected = np.array([counts[token] for token in common]), chances[common] * draws
    assert scipy.stats.chi2.sf(((found - expected) ** 2 / expected).sum(), len(common)) > 1e-3


def test_the_folder_s_settings_apply_unless_the_caller_has_others(model, tmp_path):
    plain = greedy(model, "w5 w6")
    suggested = {"do_sample": True, "temperature": 2.0, "repetition_penalty": 1.8}
    amend(tmp_path / "generation_config.json", eos_token_id=[199, plain[-1]], **suggested)
    session = graphshot.compile(tmp_path, device="cpu")
    expected = greedy(model, "w5 w6", repetition_penalty=1.8, eos_token_id=[199, plain[-1]])
    assert drawn(session, "w5 w6", temperature=0) == expected != plain
    assert drawn(session, "w5 w6", top_k=1) == expected
    texts = [drawn(session, "w5 w6", seed=seed) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]

    amend(tmp_path / "config.json", **json.loads((tmp_path / "generation_config.json").read_text()))
    (tmp_path / "generation_config.json").unlink()
    assert drawn(graphshot.compile(tmp_path, device="cpu"), "w5 w6", seed=1) == texts[0]


def test_a_chat_template_frames_the_prompt(model, tmp_path):
    template = """{% set ns = namespace() %}{% set ns.mark = bos_token %}{{ ns.mark }}
    {% for message in messages[::-1] | selectattr("role", "equalto", "user") %}
        {% if tools is not none or message.role.startswith("sys") %}{{ raise_exception("no") }}{% endif %}
        {{ message["content"].strip() }} w{{ strftime_now("%Y") | length }}
    {% endfor %}{%- generation %} {{ pad_token }}{% endgeneration %}"""
    amend(tmp_path / "special_tokens_map.json", pad_token="w9")
    amend(tmp_path / "tokenizer_config.json", chat_template=template, bos_token={"content": "w1"})
    session = graphshot.compile(tmp_path, device="cpu")
    assert drawn(session, " w7 ") == greedy(model, "w1 w7 w4 w9")
    assert drawn(session, "w7", raw=True) == greedy(model, "w7")
    (tmp_path / "chat_template.jinja").write_text("{{ raise_exception('only for tools') }}")
    with pytest.raises(graphshot.BadInputError, match="chat template.*only for tools"):
        graphshot.compile(tmp_path, device="cpu").generate("w7")


def test_a_full_context_is_a_clear_stop(model, tmp_path):
    said = command("generate", tmp_path, "w1 w2 w3", "--context=9", "--json")
    result = json.loads(said.stdout)
    assert (result["tokens"], result["stop"]) == (greedy(model, "w1 w2 w3", 6), "context")
    assert result["prompt_us"] > 0 < result["token_us"]
    assert "the context of 9 tokens is full" in said.stderr
    assert command("generate", tmp_path, "w1 w2 w3", "--context=9").stdout == result["text"] + "\n"
    with pytest.warns(UserWarning, match="context is full"):
        assert len(drawn(graphshot.compile(tmp_path, context=9, device="cpu"), "w1")) == 8


def test_bad_calls_are_refused(model, tmp_path, affine):
    session = graphshot.compile(tmp_path, context=4, device="cpu")
    for prompt, options, message in [
        ("w1 w2 w3 w4", {}, "no room in a context of 4"),
        ("", {}, "no tokens"),
        ("w1", {"temperature": float("nan")}, "temperature"),
        ("w1", {"top_p": 1.5}, "top-p"),
        ("w1", {"top_k": -1}, "top_k"),
    ]:
        with pytest.raises(graphshot.BadInputError, match=message):
            session.generate(prompt, **options)
    earlier = session.generate("w1")
    session.generate("w2")
    with pytest.raises(graphshot.BadInputError, match="a later call"):
        next(earlier)
    with pytest.raises(graphshot.BadInputError, match="from 2 to 256 tokens"):
        graphshot.compile(tmp_path, context=257, device="cpu")
    with pytest.raises(graphshot.BadInputError, match="language model's folder"):
        graphshot.compile(affine, dims={"N": 1}, device="cpu").generate("w1")


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ("config", {"model_type": "gemma2"}, "architecture `gemma2`"),
        ("config", {"architectures": ["LlamaForQuestionAnswering"]}, "LlamaForQuestionAnswering"),
        ("config", {"hidden_act": "gelu"}, '`hidden_act` = "gelu"'),
        ("config", {"quantization_config": {"bits": 4}}, "`quantization_config`"),
        ("config", {"rope_scaling": {"type": "longrope"}}, "`longrope`"),
        ("config", {"num_attention_heads": 0}, "`num_attention_heads` must be from 1"),
        ("config", {"vocab_size": "many"}, "`vocab_size`: invalid type"),
        ("config", {"intermediate_size": 64}, r"down_proj.weight` is f32\[32, 48\]"),
        ("config", {"num_hidden_layers": 1}, "`model.layers.1.input_layernorm.weight` no use"),
        ("config", {"attention_bias": True}, "no tensor `model.layers.0.self_attn.k_proj.bias`"),
        ("generation_config", {"num_beams": 4}, "`num_beams` = 4"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(model, tmp_path, file, settings, message):
    amend(tmp_path / f"{file}.json", **settings)
    with pytest.raises(graphshot.BadInputError, match=message):
        graphshot.compile(tmp_path, device="cpu")


def test_logits_that_are_not_finite_are_an_error(model, tmp_path, device):
    weights = load_file(tmp_path / "model.safetensors")
    weights["model.layers.1.self_attn.v_proj.weight"] *= 6e4
    save_file(weights, tmp_path / "model.safetensors")
    session = graphshot.compile(tmp_path, precision="f16", device=device, overflow_check=False)
    with pytest.raises(graphshot.BadInputError, match="not finite.*bf16"):
        drawn(session, "w1 w2")


def test_a_plan_is_named_after_the_whole_folder(tmp_path, monkeypatch):
    save(tmp_path / "Llama-3.2")
    monkeypatch.chdir(tmp_path)
    command("compile", "Llama-3.2/", "--context=2", "--dim=T=1", "--arch=sm_80")
    assert (tmp_path / "Llama-3.2.shot").exists()


def test_a_plan_carries_its_tokenizer(model, tmp_path, device):
    graphshot.compile(tmp_path, context=16, arch="sm_80", device=device).save(tmp_path / "m.shot")
    (tmp_path / "tokenizer.json").unlink()
    graphshot._native.Chat(graphshot._native.Plan(tmp_path / "m.shot"))
    if device == "cuda":
        assert drawn(graphshot.load(tmp_path / "m.shot"), "w1") == greedy(model, "w1")


def test_smollm2_answers_as_in_transformers():
    name, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"
    folder = snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    messages = [{"role": "user", "content": question}]
    given = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model.generate(**given, max_new_tokens=10)[0, given["input_ids"].shape[1] :]

    def answer(*flags):
        said = command("generate", folder, question, "--context=48", "--json", *flags)
        return json.loads(said.stdout)

    exact = answer("--precision=f32")
    assert (exact["tokens"], exact["stop"]) == (expected.tolist(), "end")
    assert "Paris" in answer()["text"]
    assert "Paris" in answer("--precision=f16")["text"]
