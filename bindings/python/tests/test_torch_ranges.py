"""torch.compile with a length that varies, against PyTorch's own results."""

import pytest

import graphshot

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
F = torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore::graphshot.InterpreterWarning")

# The first three get a compile each, and the last two can share a range.
LENGTHS = (6, 9, 15, 12, 13)


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def agreeing(function, device):
    compiled = torch.compile(function, backend="graphshot")
    for length in LENGTHS:
        inputs = torch.randn(length, 4, device=device), torch.randint(3, (length,), device=device)
        torch.testing.assert_close(compiled(*inputs), function(*inputs), atol=1e-4, rtol=1e-4)
    return compiled


def test_lengths_share_ranges(device, runs):
    linear = torch.nn.Linear(8, 8).to(device)

    def attend(x):
        y = linear(x)
        return ((y @ y.mT).softmax(-1) @ x)[:, 1:] / x.shape[1], y.mean(1)

    compiled = torch.compile(attend, backend="graphshot")
    lengths = range(3, 33)
    for length in lengths:
        x = torch.randn(2, length, 8, device=device)
        torch.testing.assert_close(compiled(x), attend(x))
    # The first length, two more, and then the ranges that end at 16 and at 32.
    assert (len(runs), len(set(runs))) == (len(lengths), 5)
    linear.weight.mul_(0.5)
    torch.testing.assert_close(compiled(x), attend(x))
    assert len(set(runs)) == 5


def test_a_range_keeps_pytorch_s_results(device, runs):
    def ops(x, i):
        image, is_seen = x[None, None], (x[:, :1] > 0) & (x[:, 0] > 0)
        masks = is_seen, torch.where(is_seen, x[:, 1], -torch.inf)
        return (
            [F.scaled_dot_product_attention(image, image, image, mask) for mask in masks],
            [half + 1 for half in x.chunk(2, 1)],
            [F.embedding(i, x), F.elu(x), F.max_pool2d(image, 3, 1, 1)],
            [F.interpolate(image, (5, 7), mode="bilinear"), F.interpolate(image, scale_factor=2)],
        )

    compiled = agreeing(ops, device)
    assert runs[-1] is runs[-2]
    with pytest.raises(graphshot.BadInputError, match="out of range"):
        compiled(torch.randn(12, 4, device=device), torch.full((12,), -1, device=device))


@pytest.mark.filterwarnings("ignore:graphshot leaves")
@pytest.mark.parametrize(
    "rough",
    [
        lambda x, i: F.adaptive_avg_pool1d(x.T[None], 3),
        lambda x, i: F.logsigmoid(x * 100),
        lambda x, i: (x * 1e-9).expm1() * 1e9,
        lambda x, i: F.avg_pool2d(x[None, None], 2, divisor_override=1) + 1,
        lambda x, i: F.interpolate(x.T[None], scale_factor=1.3, mode="linear"),
        lambda x, i: (x / 100).half() * 100_000,
        lambda x, i: x.argmax(keepdim=True),
        lambda x, i: x.scatter_add(0, i[:2, None].expand(2, 4), x),
    ],
)
def test_what_the_exporter_would_change_takes_no_range(device, runs, rough):
    agreeing(rough, device)
    assert len(set(runs)) == len(runs) > 0
