"""The backend of torch.compile makes a graph's writes to its buffers and inputs as PyTorch does."""

import copy
import re

import pytest
from test_torch import fresh, pytestmark, torch  # noqa: F401

import graphshot

nn = torch.nn


def compiled(function, **options):
    return torch.compile(function, backend="graphshot", **options)


def writes_agree(function, *inputs, arrange=lambda *inputs: inputs):
    """Over two calls, the results and all of the inputs' memory. Returns the last results."""
    ours, theirs, run = copy.deepcopy(inputs), copy.deepcopy(inputs), compiled(function)
    for _ in range(2):
        found, expected = run(*arrange(*ours)), function(*arrange(*theirs))
        torch.testing.assert_close((found, ours), (expected, theirs))
    return found, ours


def assign(x, where, value):
    x[where] = value


def swap(x, y, i):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    return old


ALL = slice(None)
WRITES = {
    "arithmetic": lambda x, y, i: (x.sum(), x.add_(y).mul_(2).sum(), i.sub_(1) + 1),
    "no result": lambda x, y, i: (x.zero_(), y.fill_(2), None)[2],
    "swap": swap,
    "out": lambda x, y, i: torch.add(y, 1, out=x) * 2,
    "another type": lambda x, y, i: x.copy_(i[0]) * 2,
    "detached": lambda x, y, i: x.detach().mul_(2) + x,
    "index_copy": lambda x, y, i: x.index_copy_(1, i, y[:, :2]) @ y.mT,
    "index_add": lambda x, y, i: x.index_add_(0, i * 0, y[:2]).sum(0),
    "index_fill": lambda x, y, i: x.index_fill_(2, i, 5).sum(0),
    "scatter": lambda x, y, i: x.scatter_(1, i[None, :, None], y).scatter_(0, i[None, None], 3) + 1,
    "scatter_add": lambda x, y, i: x.scatter_add_(2, i.expand(3, 4, 2) * 0, y) + 1,
    "slice": lambda x, y, i: assign(x, (ALL, slice(1, 3)), y[:, :2]),
    "steps": lambda x, y, i: assign(x, (1, slice(None, None, 2), slice(2, None)), 7),
    "position": lambda x, y, i: assign(x, (ALL, -1), y[0, 0]),
    "indices": lambda x, y, i: assign(x, (ALL, i - 1, i[:, None]), y[0, 0, :2]),
    "indices apart": lambda x, y, i: assign(x, (i, ALL, -i), y[:2, :, 0]),
    "mask": lambda x, y, i: assign(x, y > 0, 0),
    "shift": lambda x, y, i: x.copy_(x.roll(-1, 1)).sum(),
    "views": lambda x, y, i: (x.view(-1)[3:].add_(1).sum(), y.mT.chunk(2)[1].neg_().sum()),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_compiled_once_and_whole(device, runs, write):
    x, y = torch.randn(2, 3, 4, 5, device=device)
    writes_agree(WRITES[write], x.clone(), y.clone(), torch.tensor([2, 0], device=device))
    assert len(runs) == 2 and len(set(runs)) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int32", "uint8", "bool"])
def test_each_type_is_written(device, runs, dtype):
    x = torch.randint(3, (4, 3), device=device).to(getattr(torch, dtype))
    writes_agree(lambda x: x.copy_(x.roll(1, 0)).any(), x)
    assert len(runs) == 2


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param(lambda x: (x[:4], x[4:]), id="neighbours"),
        pytest.param(lambda x: (x[:4].T, x[4:].T), id="transposed"),
        pytest.param(lambda x: (x[:4, ::2], x[4:, 1::2]), id="with gaps"),
        pytest.param(lambda x: (x[0, 1], x[0, 3]), id="unaligned"),
        pytest.param(lambda x: (x[:0], x[:0]), id="empty"),
    ],
)
def test_a_write_to_a_part_reaches_that_part_alone(device, runs, parts):
    x = torch.randn(8, 4, device=device)
    writes_agree(lambda a, b: a.add_(b).sum() + b.neg_().sum(), x, arrange=parts)
    assert len(runs) == 2


def test_a_written_input_that_is_returned_is_that_input(device, runs):
    def function(x, y):
        z = y + 1
        x.view(-1).copy_(z.view(-1))
        return x, x[1], x.T.chunk(2)[1], x.clone(), z

    (same, row, part, *apart), (x, _) = writes_agree(function, *torch.randn(2, 4, 4, device=device))
    x.zero_()
    assert same is x and not row.any() and not part.any() and all(own.all() for own in apart)
    assert len(runs) == 2


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: x.copy_(x.lgamma()) * 2, id="the new value"),
        pytest.param(lambda x: x.add_(1).lgamma() + x, id="a reader of the new value"),
        pytest.param(lambda x: (x * 2).lgamma() * x + x.add_(1), id="a late reader of the old"),
    ],
)
def test_a_write_is_right_beside_an_op_that_is_left_to_pytorch(device, runs, function):
    with pytest.warns(UserWarning, match="leaves 1 op to PyTorch: aten.lgamma"):
        writes_agree(function, torch.rand(3, 4, device=device) + 3)
    assert runs


def test_a_call_whose_written_input_overlaps_another_is_left_to_pytorch(device, runs):
    def function(a, b):
        return a.add_(1) * b

    x = torch.randn(8, device=device)
    writes_agree(function, x, arrange=lambda x: (x[:4], x[4:]))
    with pytest.warns(UserWarning, match="`l_a_` in place, which shares memory with `l_b_`"):
        writes_agree(function, x, arrange=lambda x: (x[3:7], x[:4]))
    assert len(runs) == 2
    writes_agree(function, x, arrange=lambda x: (x, x))
    assert len(runs) == 4


def test_a_write_that_cannot_be_exported_is_left_to_pytorch(device):
    with pytest.warns(UserWarning, match="leaves a graph to PyTorch: torch.export cannot trace"):
        writes_agree(lambda x: x.data.add_(1) * 2, torch.randn(4, 4, device=device))


@pytest.mark.filterwarnings("ignore:graphshot leaves")
@pytest.mark.parametrize(
    "change", [lambda x, y: x.t_(), lambda x, y: x.unsqueeze_(0), lambda x, y: x.set_(y)]
)
def test_a_change_of_layout_is_made(device, change):
    writes_agree(lambda x, y: change(x, y).add_(1) * 2, *torch.randn(2, 4, 4, device=device))


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda x, row, i: x.index_copy_(1, i, row), id="index_copy"),
        pytest.param(lambda x, row, i: x.index_add_(1, i, row), id="index_add"),
        pytest.param(lambda x, row, i: x.scatter_(1, i.expand_as(row), row), id="scatter"),
        pytest.param(lambda x, row, i: assign(x, (ALL, i), row), id="index"),
        pytest.param(lambda x, row, i: assign(x, (i, ALL, i), 1), id="indices apart"),
        pytest.param(lambda x, row, i: assign(x, (ALL, slice(5, 6)), row), id="slice"),
        pytest.param(lambda x, row, i: assign(x, (ALL, 5), row[:, 0]), id="position"),
    ],
)
def test_a_gpu_plan_writes_a_part_of_a_cache_and_no_more(monkeypatch, capfd, write):
    def describe(path, **options):
        graphshot._native.command(
            ["graphshot", "compile", str(path), "--arch=sm_80", "--emit=graph"]
        )
        return graphshot.compile(path, **options)

    monkeypatch.setattr("graphshot._torch.partition.compile", describe)
    writes_agree(write, torch.zeros(2, 64, 1024), torch.ones(2, 1, 1024), torch.tensor([1]))
    kernels = re.findall(r"(\d+) x (\d+) threads", capfd.readouterr().out)
    assert 0 < sum(int(blocks) * int(threads) for blocks, threads in kernels) <= 4096


def test_autograd_learns_of_a_write(device, runs):
    x, scale = torch.ones(4, device=device), torch.ones(4, device=device, requires_grad=True)
    with torch.enable_grad():
        loss = (x * scale).sum()
    compiled(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert len(runs) == 1


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)
        self.rows, self.length = nn.Buffer(torch.zeros(4096, 8)), nn.Buffer(torch.tensor(0))

    def forward(self, x):
        positions = self.length + torch.arange(len(x), device=x.device)
        self.rows.index_copy_(0, positions, self.project(x))
        self.length.add_(len(x))
        return (x @ self.rows.T).sum(1)

    def total(self):
        return self.rows.sum(0)


@pytest.mark.parametrize("is_inference", [False, True])
def test_graphs_and_eager_code_share_a_buffer(device, runs, is_inference):
    with torch.inference_mode() if is_inference else torch.no_grad():
        eager = Cache().to(device)
        ours = copy.deepcopy(eager)
        step, total = compiled(ours, dynamic=False), compiled(ours.total)
        assert not total().any()
        for count in [3, 1, 1, 0, 3, 1, 2, 1]:
            x = torch.randn(count, 8, device=device)
            if count:
                found = (ours if count == 2 else step)(x)
                torch.testing.assert_close((found, total()), (eager(x), eager.total()))
            else:
                for buffer in [*ours.buffers(), *eager.buffers()]:
                    buffer.zero_()
            torch.testing.assert_close(ours.state_dict(), eager.state_dict())
    # Two shapes of the step, and the total before and after its buffer was first written.
    assert len(set(runs)) == 4


def test_a_new_buffer_takes_no_compile_and_a_new_weight_repeats_no_write(device, runs):
    eager, x = Cache().to(device), torch.randn(2, 8, device=device)
    ours = copy.deepcopy(eager)
    step = compiled(ours)
    changes = [
        lambda model: None,
        lambda model: setattr(model, "rows", model.rows * 2),
        lambda model: model.project.weight.mul_(2),
        lambda model: model.project.weight.data.mul_(2),
    ]
    for change in changes:
        change(ours), change(eager)
        torch.testing.assert_close((step(x), ours.state_dict()), (eager(x), eager.state_dict()))
        assert len(set(runs)) == 1


def test_a_parameter_is_written_too(device, runs):
    layer = nn.Linear(4, 4).to(device)
    expected, decay = layer.weight / 8, compiled(lambda: layer.weight.mul_(0.5).sum())
    torch.testing.assert_close(
        ([decay() for _ in range(3)][-1], layer.weight), (expected.sum(), expected)
    )
    assert len(set(runs)) == 1


def test_an_input_that_is_a_view_of_a_written_buffer_is_left_to_pytorch(device):
    eager = Cache().to(device)
    eager.rows.normal_()
    ours = copy.deepcopy(eager)
    with pytest.warns(UserWarning, match="rows_` in place, which shares memory with `l_.*x_`"):
        torch.testing.assert_close(compiled(ours)(ours.rows[:2]), eager(eager.rows[:2]))


@pytest.mark.parametrize("length", [-1, 4096])
def test_a_write_outside_a_cache_is_an_error(device, length):
    model = Cache().to(device)
    model.length.fill_(length)
    with pytest.raises(graphshot.BadInputError, match="out of range"):
        compiled(model)(torch.randn(1, 8, device=device))
    assert not model.rows.any()


def test_an_integer_that_is_only_counted_takes_no_compile(device, runs):
    step, x = compiled(lambda x, n: (x * 2, n + len(x)), dynamic=True), torch.ones(3, device=device)
    assert [step(x, n)[1] for n in range(10, 14)] == [13, 14, 15, 16] and len(set(runs)) == 1
    scale = compiled(lambda x, n: (x * (n + 1), n + 1), dynamic=True)
    assert [scale(x, n)[0][0].item() for n in (10, 11)] == [11, 12]
