"""The backend of torch.compile follows writes to weights that PyTorch does not count."""

import ctypes

import pytest
from conftest import needs_gpu
from test_torch import agrees, fresh, pytestmark, torch  # noqa: F401

import graphshot
from graphshot._torch import samples

nn = torch.nn


def network(device):
    return nn.Sequential(nn.Linear(64, 48), nn.BatchNorm1d(48), nn.Tanh()).to(device).eval()


def step(model, x, optimizer=torch.optim.AdamW, **how):
    model[0].weight.grad = torch.randn_like(model[0].weight)
    optimizer([model[0].weight], lr=0.1, **how).step()


def train_statistics(model, x):
    model.train()(x)
    model.eval()


WRITES = {
    "fused Adam": lambda model, x: step(model, x, fused=True),
    "fused SGD": lambda model, x: step(model, x, torch.optim.SGD, fused=True),
    "foreach": lambda model, x: step(model, x, foreach=True),
    "statistics": train_statistics,
    "copy": lambda model, x: model[0].weight.data.copy_(torch.randn(48, 64) / 8),
    "scale": lambda model, x: model[0].weight.data.mul_(2),
    "row": lambda model, x: model[0].weight.data[17].add_(1),
    "one element": lambda model, x: model[1].bias.data[47].add_(1),
    "swap": lambda model, x: model[0].bias.data.copy_(model[0].bias.roll(1)),
    "replace": lambda model, x: setattr(model[0].weight, "data", model[0].weight * 2),
}


@pytest.mark.parametrize("write", WRITES)
def test_the_first_call_after_a_write_is_fresh(device, runs, write):
    model, x = network(device), torch.randn(5, 64, device=device)
    before = agrees(model, x)
    WRITES[write](model, x)
    assert not torch.allclose(agrees(model, x), before)
    agrees(model, x)
    assert len(set(runs)) == 1


def test_weights_made_in_inference_mode_are_followed(device, runs):
    with torch.inference_mode():
        model, x = network(device), torch.randn(5, 64, device=device)
        agrees(model, x)
        model[0].weight.mul_(2)
        agrees(model, x)
    assert len(set(runs)) == 1


def test_every_shape_follows_a_write(device, runs):
    model, x = network(device)[:1], torch.randn(5, 64, device=device)
    compiled = torch.compile(model, backend="graphshot", dynamic=True)
    for _ in range(3):
        for rows in (x[:2], x[:3]):
            torch.testing.assert_close(compiled(rows), model(rows))
        model[0].weight.data.neg_()
    assert len(set(runs)) == 2


def test_an_index_that_only_old_weights_put_out_of_range_is_no_error(device):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = nn.Buffer(torch.tensor(2))

        def forward(self, x, i):
            return x[i + self.shift]

    model, x = Shifted().to(device), torch.randn(4, device=device)
    agrees(model, x, torch.tensor([1], device=device))
    with pytest.raises(graphshot.BadInputError, match="out of range"):
        agrees(model, x, torch.tensor([3], device=device))
    model.shift.data.zero_()
    agrees(model, x, torch.tensor([3], device=device))


def test_a_training_loop_takes_one_compile(device, runs):
    model, x = nn.Sequential(nn.Linear(4, 3)).to(device), torch.randn(2, 4, device=device)
    for _ in range(20):
        agrees(model, x)
        step(model, x, fused=True)
    assert len(set(runs)) == 1


def test_modules_that_take_turns_keep_their_own_plans(device, runs, monkeypatch):
    monkeypatch.setattr(graphshot.Session, "refit", None)
    models, x = [network(device), network(device)], torch.randn(5, 64, device=device)
    for model in models * 2:
        agrees(model, x)
    assert len(set(runs)) == 2


def test_a_loop_that_no_refit_can_follow_stays_right_when_its_compiles_are_used(device, runs):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.tensor(2.0))

        def forward(self, x):
            return x * self.scale

    model, x = Scaled().to(device), torch.randn(4, device=device)

    def train(steps):
        for _ in range(steps):
            agrees(model, x)
            model.scale.add_(1)

    train(16)
    with pytest.warns(UserWarning, match="have changed 16 times"):
        train(3)
    assert len(set(runs)) == 16


def test_frozen_weights_follow_only_counted_writes(device):
    model, x = network(device), torch.randn(5, 64, device=device)
    compiled = torch.compile(model, backend="graphshot", options={"frozen_weights": True})
    before = compiled(x)
    model[0].weight.data.mul_(2)
    assert torch.equal(compiled(x), before)
    model[0].weight.mul_(2)
    torch.testing.assert_close(compiled(x), model(x))
    with pytest.raises(Exception, match=r"frozen_weights=True\|False"):
        torch.compile(lambda x: -x, backend="graphshot", options={"frozen_weights": "no"})(x)


def odd_weights(device):
    """Of each size of element, and of layouts with gaps, repeats and an odd start."""
    dtypes = [torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.int64]
    bases = [torch.randint(100, (9, 14), device=device).to(dtype) for dtype in dtypes]
    return [x for base in bases for x in (base[1:4, 1::3].T, base[5, 1], base[7].expand(2, 14))]


def test_every_element_of_a_small_weight_counts_and_no_other(device):
    weights = odd_weights(device)
    sampled = samples.Samples([*weights, torch.empty(0, device=device)])
    for weight in weights:
        for index in torch.ones(weight.shape).nonzero().tolist():
            weight[tuple(index)] += 1
            assert not sampled.are_unchanged(sampled.mark())
            weight[tuple(index)] -= 1
        weight._base[1:4, 2::3] += 1
        assert sampled.are_unchanged(sampled.mark())


def test_a_small_part_or_a_column_of_a_large_weight_counts(device):
    weight = torch.zeros(8192, 64, device=device)
    sampled, flat = samples.Samples([weight]), weight.view(-1)
    length = len(flat) // 500
    starts = [*range(0, len(flat) - length, 1009), len(flat) - length]
    for part in [*(flat[start : start + length] for start in starts), *weight.T]:
        part.fill_(1)
        assert not sampled.are_unchanged(sampled.mark())
        part.zero_()
    assert sampled.are_unchanged(sampled.mark())


def test_the_kernel_is_given_the_elements_and_compiles():
    weights = odd_weights("cpu")
    probes = samples._probes(list(map(samples._choose, weights)))
    found = b"".join(ctypes.string_at(*divmod(probe, 16)) for probe in probes)
    elements = [torch.stack([*x.reshape(-1)]).view(torch.uint8) for x in weights]
    assert found == torch.cat(elements).numpy().tobytes()
    for target in ("sm_80", "sm_90a"):
        assert isinstance(graphshot._native.sampler_plan(probes, target), graphshot._native.Plan)


@needs_gpu
@pytest.mark.parametrize("is_default_stream", [True, False])
def test_a_write_that_is_still_queued_is_noticed(is_default_stream):
    with torch.cuda.stream(None if is_default_stream else torch.cuda.Stream()):
        model, x = network("cuda"), torch.randn(5, 64, device="cuda")
        compiled = torch.compile(model, backend="graphshot")
        for _ in range(3):
            compiled(x)
            torch.cuda._sleep(200_000_000)
            model[0].weight.data.mul_(0.5)
            torch.testing.assert_close(compiled(x), model(x))
