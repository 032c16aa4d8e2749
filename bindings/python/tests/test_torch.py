"""The backend of torch.compile, against PyTorch's own results. Any warning fails a test."""

import pytest

import graphshot

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

pytestmark = [
    pytest.mark.filterwarnings("error:graphshot leaves"),
    pytest.mark.filterwarnings("ignore::graphshot.InterpreterWarning"),
]


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def agrees(model, *inputs, options=None, **tolerance):
    found = torch.compile(model, backend="graphshot", options=options)(*inputs)
    torch.testing.assert_close(found, model(*inputs), **tolerance)
    return found


def convnet():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4),
        nn.GroupNorm(2, 8),
        nn.Hardswish(),
        nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1),
        nn.AvgPool2d(3, 1, 1),
        nn.Upsample(scale_factor=2),
        nn.AdaptiveAvgPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(4, 5),
    )
    model[1].running_mean.normal_()
    model[1].running_var.uniform_(0.5, 2)
    return model.eval()


def test_a_convnet_is_one_piece(device, runs):
    agrees(convnet().to(device), torch.randn(2, 3, 16, 16, device=device))
    assert len(runs) == 1


def test_a_half_convnet_runs_in_inference_mode(device, runs):
    with torch.inference_mode():
        model = convnet().to(device, torch.float16, memory_format=torch.channels_last)
        agrees(model, torch.randn(2, 3, 16, 16, device=device).half(), atol=5e-3, rtol=5e-3)
    assert len(runs) == 1


def test_a_transformer_is_one_piece(device, runs):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
            self.project, self.out = nn.Linear(16, 48), nn.Linear(16, 11, bias=False)

        def forward(self, tokens):
            x = self.norm(self.embed(tokens))
            heads = (y.view(2, 5, 4, 4).transpose(1, 2) for y in self.project(x).chunk(3, -1))
            mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
            return self.out(F.gelu(x + mixed.transpose(1, 2).flatten(2))).log_softmax(-1)[:, -1]

    agrees(Block().to(device), torch.randint(11, (2, 5), device=device))
    assert len(runs) == 1


def test_each_op_agrees(device, runs):
    def ops(x, i):
        unit, positive = x.tanh() / 2, x.abs() + 1.5
        names = "neg exp expm1 erf sigmoid sin cos tan asin acos atan sinh cosh asinh atanh"
        return (
            [getattr(unit, name)() for name in names.split()],
            [positive.log(), positive.log1p(), positive.rsqrt(), positive.reciprocal()],
            [positive.sqrt(), positive.acosh(), x.floor(), x.ceil(), x.round(), i.floor() + 1],
            [x**2, x**3, positive**0.5, positive**-0.5, positive**1.7, 2**x, positive**x],
            [
                torch.add(x, i, alpha=3),
                1 - x,
                i / 2,
                i * 2.5,
                i - 7,
                x.maximum(unit),
                x.minimum(unit),
            ],
            [x > 0, i <= 1.5, i == 1, x != unit, x >= i, x < i, ~i, i & 1, i | 4, i ^ i.flip(0)],
            [x.logical_not(), x.logical_and(i), x.logical_or(i), x.logical_xor(i)],
            [x.clamp(min=0.1), x.clamp(unit, positive), F.hardtanh(x), F.relu6(x * 9), F.silu(x)],
            [F.leaky_relu(x), F.elu(x), F.selu(x), F.gelu(x, approximate="tanh"), x.tril()],
            [torch.where(x > 0, x, -torch.inf), (x * 9).int(), x.half() * 1e-8, x.half() * 1e5 > 1],
            [torch.full_like(x, 2) + torch.arange(1, 9, 2, device=x.device), x.repeat(2, 1, 2)],
            [
                x[1:, ::2] + 1,
                x[-1] + 1,
                x.flip(1),
                torch.cat([x, i], -1),
                F.pad(x, (1, 2), value=3),
            ],
            [x[i[0]], x[:, i[0]], x[i[0], i[1]], x.index_select(1, i[2]), x.gather(1, i[:2])],
            [
                x.sum(),
                i.sum(0),
                x.mean((0, 1), True),
                x.prod(1),
                x.amax(0),
                x.min(),
                (x > 2).any(1),
            ],
            [x.argmax(), x.argmin(1), *x.max(0), *x.min(1, True), x.cumsum(1), x.softmax(0)],
            [x % 0.7, x.fmod(positive), (i - 2) % 2, (i - 2).fmod(2), x.roll(1, 0)],
            [x.view(3, 2, 2)[i[0], :, i[1] % 2], x.view(1, 3, 2, 2)[:, i, :, i[1] % 2]],
            [x.slice_scatter(unit[:, :2], 1, 0, 2), x.select_scatter(unit[0], 0, -1)],
            [x.slice_scatter(unit[:, :2], 1, 1, step=2), x.index_add(1, i[0], unit, alpha=2)],
            [x.var(1), x.var(correction=0), F.interpolate(x[None, None], (5, 7), mode="bilinear")],
            [torch.addmm(x[0], x, x.T @ x, beta=2, alpha=3), F.layer_norm(x, [3, 4])],
            [F.conv1d(x[None], x[:, :, None].transpose(1, 2).expand(3, 3, 4), padding=1)],
        )

    agrees(ops, torch.randn(3, 4, device=device), torch.randint(3, (3, 4), device=device))
    assert len(runs) == 1


def test_narrow_types_agree(device, runs):
    def ops(x, octets):
        return octets.any(1), octets.any(), (x.abs() * 300).sum(1, dtype=torch.int8)

    octets = torch.tensor([[0, 7, 200], [0, 0, 0]], dtype=torch.uint8, device=device)
    agrees(ops, torch.randn(3, 4, device=device), octets)
    assert len(runs) == 1


def test_a_tensor_with_no_axes_keeps_its_range_beside_halves(device, runs):
    x, scale = torch.randn(3, 4, device=device).half() / 100, torch.tensor(1e5, device=device)
    found = torch.compile(lambda x, scale: x * scale, backend="graphshot")(x, scale)
    torch.testing.assert_close(found, (x.float() * scale).half())
    assert len(runs) == 1


def test_a_product_of_halves_is_scaled_before_it_is_rounded(device, runs):
    x = torch.full((4, 4), 256, dtype=torch.float16, device=device)
    assert agrees(lambda x: torch.addmm(x, x, x, alpha=2**-10), x).isfinite().all()
    assert len(runs) == 1


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.gather(0, i[None]),
    ],
)
def test_a_negative_index_fails_where_it_does_in_pytorch(device, pick):
    import graphshot

    x = torch.randn(3, 4, device=device)
    agrees(pick, x, torch.tensor([2, 0], device=device))
    with pytest.raises(graphshot.BadInputError, match="out of range"):
        torch.compile(pick, backend="graphshot")(x, torch.tensor([2, -1], device=device))


def test_what_cannot_be_compiled_is_named_and_left_to_pytorch(device, runs):
    def model(x):
        return torch.lgamma(x.T.abs() + 1).T.view(-1).sin() + x.sum()

    with pytest.warns(UserWarning, match="graphshot leaves 1 op to PyTorch: aten.lgamma"):
        agrees(model, torch.randn(3, 4, device=device))
    assert len(runs) == 2


def test_new_weights_and_new_shapes_are_followed(device, runs):
    first, second = (nn.Sequential(nn.Linear(4, 3), nn.Tanh()).to(device) for _ in range(2))
    compiled = torch.compile(lambda model, x: model(x), backend="graphshot")
    x = torch.randn(5, 4, device=device)
    results = []
    for model, rows in [(first, 2), (second, 2), (first, 2), (first, 3), (first, 5)]:
        results.append((compiled(model, x[:rows]), model(x[:rows])))
    first.load_state_dict(second.state_dict())
    results.append((compiled(first, x), second(x)))
    for found, expected in results:
        torch.testing.assert_close(found, expected)
    assert len(set(runs)) == 4


def test_a_view_of_an_input_stays_one(device, runs):
    x = torch.randn(3, 4, device=device)
    view, _ = agrees(lambda x: (x.T[1:], x.T[1:] * 2), x)
    assert view.data_ptr() == x.T[1:].data_ptr() and len(runs) == 1


def test_a_write_to_a_view_after_a_graph_break_reaches_its_base(device, runs):
    def model(x):
        y = x * 2
        v = y[0]
        torch._dynamo.graph_break()
        v.zero_()
        return y

    with pytest.warns(UserWarning, match="in place, which shares memory"):
        assert not agrees(model, torch.randn(3, 4, device=device))[0].any()
    assert len(runs) == 1


def views_of(y):
    same = [y, y.contiguous(), y.float(), y.detach(), F.dropout(y, training=False)]
    parts = [y[0], y[1:, ::2], y.T, y.T[1], *y.chunk(2, 1), y.diagonal(1), y.expand(2, 4, 4)]
    return [*same, *parts, y.view(torch.int32), y.clone(), y.T.reshape(-1)]


def written_through_a_view(x):
    y = x * 2
    row = y[1]
    row.add_(1)
    return y, row, y.T


def shares_memory_as_pytorch_does(model, x):
    """A write to each result in turn must show in the same elements of the others, and of `x`."""
    ours, theirs = x.clone(), x.clone()
    found = [ours, *torch.compile(model, backend="graphshot")(ours)]
    expected = [theirs, *model(theirs)]
    torch.testing.assert_close(found, expected)
    for at in range(len(found)):
        found[at].fill_(at)
        expected[at].fill_(at)
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(lambda x: [x + 1, *views_of(x)], id="of an input"),
        pytest.param(lambda x: views_of(x * 2), id="of a result"),
        pytest.param(lambda x: views_of(x.T * 2), id="of a transposed result"),
        pytest.param(lambda x: [(y := x * 2)[:3], y[1:].T], id="of no result"),
        pytest.param(lambda x: [(y := x * 2), (v := y[0]), v + 1], id="used again"),
        pytest.param(lambda x: [(v := (x * 2).expand(2, 4, 4)), v.sum(0)], id="expanded"),
        pytest.param(written_through_a_view, id="written"),
    ],
)
def test_results_share_memory_as_in_pytorch(device, runs, model):
    shares_memory_as_pytorch_does(model, torch.randn(4, 4, device=device))
    assert len(runs) == 1


def test_results_share_memory_across_pieces(device, runs):
    def model(x):
        y = x.abs() + 1
        z = torch.lgamma(y.T)
        return y[0], y.T, z, z[1], (w := z[1:] * y[1:]), w[0]

    with pytest.warns(UserWarning, match="aten.lgamma"):
        shares_memory_as_pytorch_does(model, torch.randn(4, 4, device=device))
    assert len(runs) == 2


def test_an_expanded_result_repeats_its_elements(device, runs):
    found = agrees(lambda x: (x * 2).expand(3, 4), torch.randn(4, device=device))
    found[0].zero_()
    assert not found.any() and len(runs) == 1


def test_gradients_are_left_to_pytorch(device):
    layer, x = nn.Linear(4, 3).to(device), torch.ones(4, device=device)
    with torch.enable_grad(), pytest.warns(UserWarning, match="it needs gradients"):
        assert agrees(layer, x).requires_grad


def test_precision_is_an_option(device):
    model, x = nn.Linear(64, 64).to(device), torch.randn(64, 64, device=device)
    found = agrees(model, x, options={"precision": "bf16"}, atol=2e-2, rtol=0)
    assert (found - model(x)).abs().max() > 1e-4


def test_an_overflow_is_raised_by_the_next_wait_and_its_cure_works(device):
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)).to(device)
    x = 1e6 * torch.randn(16, 64, device=device)
    cure = 'overflows f16: .* Compile with options={"precision": "bf16"}$'
    with pytest.raises(graphshot.BadInputError, match=cure):
        torch.compile(model, backend="graphshot", options={"precision": "f16"})(x)
        graphshot.wait()
    agrees(model, x, options={"precision": "bf16"}, rtol=2e-2, atol=1e4)
    graphshot.wait()
