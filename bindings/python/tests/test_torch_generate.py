"""transformers' `generate` with a static cache, through the backend of torch.compile."""

import copy

import pytest
from test_torch import fresh, pytestmark, torch  # noqa: F401

transformers = pytest.importorskip("transformers")

NEW_TOKENS = 12


def language_model(family, device, **options):
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        eos_token_id=None,
        pad_token_id=0,
        **{"num_hidden_layers": 1} | options,
    )
    return transformers.AutoModelForCausalLM.from_config(config).to(device).eval()


def generate(model, prompt, **options):
    output = model.generate(
        prompt,
        attention_mask=prompt != 0,
        max_new_tokens=NEW_TOKENS,
        cache_implementation="static",
        return_dict_in_generate=True,
        output_logits=True,
        **options,
    )
    return output.sequences, output.logits


def generates_as_eager(model, eager, prompt, **options):
    found, expected = (
        generate(model, prompt, **options),
        generate(eager, prompt, disable_compile=True),
    )
    # Logits of up to about 6, through several products in f32.
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "options", "compiles"),
    [
        ("llama", {"num_hidden_layers": 2}, 2),
        # Before the window is full, and after.
        ("mistral", {"sliding_window": 8}, 3),
    ],
)
def test_a_compiled_forward_generates_eager_tokens(device, runs, family, options, compiles):
    eager = language_model(family, device, **options)
    model = copy.deepcopy(eager)
    model.forward = torch.compile(model.forward, backend="graphshot", fullgraph=True)
    # Only the prompt's new length takes another compile.
    for length, more in [(5, 0), (5, 0), (3, 1)]:
        prompt = torch.randint(1, 64, (1, length), device=device)
        generates_as_eager(model, eager, prompt, disable_compile=True)
        assert len(set(runs)) == compiles + more
    assert len(runs) == 3 * NEW_TOKENS


def test_generate_compiles_its_own_steps_for_a_padded_batch(device, runs):
    model = language_model("qwen3", device, head_dim=8)
    config = transformers.CompileConfig(backend="graphshot", mode="default", fullgraph=True)
    config._compile_all_devices = True
    for length in (5, 3):
        prompt = torch.randint(1, 64, (2, length), device=device)
        prompt[0, :2] = 0
        generates_as_eager(model, model, prompt, compile_config=config)
    assert len(runs) == 2 * (NEW_TOKENS - 1) and len(set(runs)) == 1
