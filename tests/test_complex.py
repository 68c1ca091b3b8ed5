"""Complex tensors against PyTorch: views, numbers, branch cuts, derivatives, layers and `stft`."""

import numpy as np
import pytest
import torch

import braze
from braze.runtime.settings import counters
from tests.oracle import assert_same, compare, compare_errors, evaluate, expression, rows, uniform
from tests.scenarios import on_both, raised
from tests.tiers import TIERS, in_tier

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

INPUTS = {
    "z": uniform(3, 4, dtype="complex128"),
    "w": uniform(3, 4, dtype="complex128", seed=1),
    "a": uniform(2, 3, 3, dtype="complex128"),
    "x": uniform(3, 4, dtype="float64"),
    "m": uniform(4, 4, dtype="float64"),
}


def numbers(lib, *shape, seed=0, dtype="complex64"):
    return lib.tensor(uniform(*shape, dtype=dtype, seed=seed).data, dtype=getattr(lib, dtype))


@on_both
def test_writes_through_views(lib, tier):
    z = numbers(lib, 3, 4)
    real, imag, conjugate, pairs = z.real, z.imag, z.conj(), lib.view_as_real(z)
    for write in (
        lambda: real.mul_(2),
        lambda: imag[1].fill_(7),
        lambda: conjugate[0].add_(1 + 2j),
        lambda: conjugate.imag[:, 2].sub_(3),
        lambda: pairs[2, 1:, 1].zero_(),
        lambda: z.mH[1:3].mul_(1j),
        lambda: z.__setitem__(z.real > 0, 3 - 1j),
        lambda: conjugate.__setitem__(([0, 2], [1, 3]), numbers(lib, 2, seed=1)),
        lambda: setattr(z, "imag", lib.arange(4.0)),
        lambda: z[1].copy_(lib.arange(4)),
        lambda: real[0].copy_(numbers(lib, 4, seed=2)),
        lambda: z.conj_physical_(),
    ):
        write()
        yield z, real, imag, conjugate, pairs
    yield [
        (x.stride(), x.storage_offset(), x.is_conj(), x.is_neg()) for x in (real, imag, conjugate.imag, z.mH)
    ]
    floats = lib.arange(12.0).view(3, 2, 2)
    lib.view_as_complex(floats)[1:].mul_(2j)
    yield floats, floats.view(lib.complex64), z.view(lib.float32), raised(real.add_, 1j)


@on_both
def test_gradients_through_written_views(lib, tier):
    leaf, scale = numbers(lib, 3, 4).requires_grad_(), lib.tensor([1.0, 2, 3, 4], requires_grad=True)
    z = leaf * 1
    z.real.add_(scale)
    z.conj()[1].mul_(2 + 1j)
    z.imag[2] = scale * scale
    lib.view_as_real(z)[0, :, 0].mul_(3)
    z[:, 0] = scale[:3]
    (z * z).imag.sum().backward()
    yield leaf.grad, scale.grad, raised((leaf * 2).sum().backward)


@on_both
def test_memory_shared_with_numpy(lib, tier):
    array = np.arange(6).reshape(2, 3) * (1 + 2j)
    z = lib.from_numpy(array)
    z.imag.add_(1)
    z.conj()[0].mul_(1j)
    yield array
    array[1] = 5j
    yield z * 2, z.conj() + 1, lib.from_numpy(array.imag), lib.from_numpy(array[:, ::2]).abs()
    own = numbers(lib, 2, 3)
    seen, part = own.numpy(), own.imag.numpy()
    own.mul_(1j)
    part[0] = 9
    yield own, seen, str(seen.dtype), own.conj().numpy(force=True)
    yield raised(own.conj().numpy), raised(own.conj().imag.numpy), raised(own.conj().__dlpack__)


def test_a_python_number_may_change_with_no_compiling(tier):
    z = numbers(braze, 5).realize()

    def work(number):
        return ((z * number + number).pow(number) / number).masked_fill(z.real > 1, number).tolist()

    work(1 + 2j), work(2 - 1j)
    before = counters.plans_built, counters.kernels_compiled
    found = work(0.5 + 0.25j)
    assert (counters.plans_built, counters.kernels_compiled) == before
    z = numbers(torch, 5)
    np.testing.assert_allclose(found, work(0.5 + 0.25j), rtol=1e-5)


@pytest.mark.parametrize("name", rows("sqrt; log; log1p; log2; asin; acos; atan; asinh; acosh; atanh; angle"))
def test_the_sign_of_zero_chooses_the_side_of_a_cut(name, tier):
    along = [-3.0, -1.5, -0.5, 0.5, 1.5, 3.0]
    points = np.array([complex(*p) for x in along for zero in (0.0, -0.0) for p in ((x, zero), (zero, x))])
    wanted = getattr(np, name.replace("a", "arc", name != "angle"))(points)
    np.testing.assert_allclose(getattr(braze.tensor(points), name)().tolist(), wanted, rtol=1e-13, atol=1e-15)


@on_both
def test_a_negative_number_made_complex_lies_above_the_cut(lib, tier):
    x = lib.tensor([-4.0, -1.0])
    yield [
        z.sqrt() for z in (x * (1 + 0j), x + 0j, x.cfloat() * 2, x.cfloat() / 2, x.cfloat().conj(), x - 0j)
    ]
    yield (
        x.cfloat() ** 0.5,
        x.cfloat() ** 1.5,
        (-2 + 0j) ** x,
        (-x.abs().cfloat()).sqrt(),
        (x * 1j * 1j).log(),
    )


@pytest.mark.parametrize("name", rows("abs; sqrt; log; reciprocal; sgn; tanh; asinh; acos; atanh; log1p"))
def test_large_and_small_numbers_neither_overflow_nor_vanish(name, tier):
    points = np.array([3e30 + 4e30j, -3e-30 + 4e-30j, -1e30 + 1j, 200 + 1j, 1e-8 - 1e-8j], np.complex64)
    wanted = getattr(torch.tensor(points).cdouble(), name)().numpy()
    np.testing.assert_allclose(getattr(braze.tensor(points), name)().tolist(), wanted, rtol=1e-5)


def test_a_running_logarithm_takes_pytorchs_branch():
    compare(lambda t, z: z.logcumsumexp(1), uniform(9, 7, low=-9, high=9, dtype="complex128"), derivatives=0)


SMOOTH = rows("""
    z.abs() * w.angle() + z.sgn(); (z.conj() * w).exp() / w; z ** w; t.polar(x.abs(), x) * z
    z.prod(1); z.std(0)
    z.norm(3, 1); z.logcumsumexp(1); t.fft.irfft(z * z); t.fft.rfft(x * x); z @ w.mH; a.det(); a.slogdet()
    t.linalg.cholesky(z @ z.mH); t.linalg.qr(z.mT); t.linalg.qr(z); t.linalg.pinv(z); t.linalg.svdvals(z)
    t.linalg.eigh(z @ z.mH)[1].abs(); t.linalg.eig(a)[1].abs().sum(-1); t.linalg.eigvals(m).exp().sum()
    t.linalg.solve(a, z); t.matmul(*t.linalg.svd(z, False)[::2]); t.linalg.eig(m)[1].abs().sum(-1)
""")


@pytest.mark.parametrize("source", SMOOTH)
def test_second_derivatives(source):
    """Their kernels are many, so the rows take turns with the tiers."""
    function, *inputs = expression(source, INPUTS)
    with in_tier(TIERS[SMOOTH.index(source) % 2]):
        for got, want in zip(*(evaluate(lib, function, inputs, 2) for lib in (braze, torch))):
            assert_same(got, want, 1e-7)


@pytest.mark.parametrize("name", ["eig", "eigh", "svd"])
def test_a_loss_may_not_depend_on_the_phase_of_vectors(name):
    def gradient(t, a):
        vectors = getattr(t.linalg, name)(a.requires_grad_())[name != "svd"]
        return t.autograd.grad(vectors.imag.sum(), a)

    compare_errors(gradient, INPUTS["a"])


REFUSED = rows("""
    z < w; z.max(); z.argmin(0); z[:1].amax(0); z.sort(); z.floor(); z.clamp(0, 1); z // w; z % 2
    z.relu(); z.erf(); t.atan2(z, w); z.median()
    z.sign(); z.softmax(0); z.digamma(); t.special.bessel_j0(z); t.special.zeta(z, 2); z.logit(); z.deg2rad()
    t.xlogy(z, w); t.isin(z, w); t.nn.functional.gelu(z); t.nn.functional.mse_loss(z, w)
    t.linalg.vector_norm(z, dtype=t.float64); t.linspace(0, 1j, 3, dtype=t.float32); t.fft.rfft(z); x.mul_(z)
""")


@pytest.mark.parametrize("source", REFUSED)
def test_what_needs_real_numbers_refuses_complex_ones(source):
    function, *inputs = expression(source, INPUTS)
    for lib in (torch, braze):
        with pytest.raises(RuntimeError):
            function(lib, *(x.on(lib) for x in inputs))


@on_both
def test_printing(lib):
    tensors = [numbers(lib, *shape) for shape in ((), (3,), (20,), (2, 9), (2, 2, 5), (40, 40), (0,), (2, 0))]
    tensors += [numbers(lib, 11) * scale for scale in (100, 1e9, 1e-6)]
    tensors += [(numbers(lib, 17) * 9).real.round() * factor for factor in (1j, 1 + 0.5j, 0.5 + 10j, 1 + 0j)]
    tensors += [numbers(lib, 7, dtype="complex128").conj(), numbers(lib, 2).requires_grad_()]
    tensors += [
        lib.tensor([complex("nan+infj"), complex("-inf-nanj"), -0j, 1.5]),
        lib.zeros(30, dtype=lib.cfloat),
    ]
    for tensor in tensors:
        yield repr(tensor).replace("braze.", "torch.")
    yield f"{lib.tensor(1 + 2j):.2f}"


@on_both
def test_checking_closeness_and_gradients(lib):
    z, close = numbers(lib, 3, dtype="complex128").requires_grad_(), lib.testing.assert_close
    yield (
        raised(close, z, z + 1e-9j),
        raised(close, z, z + 1e-3j),
        raised(close, 1j, 1j),
        raised(close, 1j, 2j),
    )

    class Unconjugated(lib.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1j)
        backward = staticmethod(lambda ctx, grad: grad * 1j)

    yield lib.autograd.gradcheck(lambda z: (z.conj() * z.exp(), z.abs()), z)
    yield lib.autograd.gradcheck(lib.fft.rfft, z.real.detach().requires_grad_())
    yield lib.autograd.gradgradcheck(lambda z: z.sin() * z.conj(), z)
    yield lib.autograd.gradcheck(Unconjugated.apply, z, raise_exception=False)


@on_both(rtol=1e-4, atol=1e-5)
def test_layers_with_complex_parameters(lib, tier):
    nn, options = lib.nn, {"dtype": lib.cfloat}
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, groups=2, **options), nn.Tanh(), nn.ConvTranspose2d(4, 1, 2, **options),
        nn.Flatten(), nn.Linear(16, 3).to(lib.cfloat),
    )  # fmt: skip
    yield list(model.parameters())
    optimizer = lib.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(2):
        optimizer.zero_grad()
        model(numbers(lib, 5, 2, 3, 3) / 4).abs().square().mean().backward()
        yield nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    yield list(model.to(lib.cdouble).state_dict().values()), model.float()[0].weight
    for name in ("xavier_normal_", "kaiming_uniform_", "eye_", "ones_"):
        yield getattr(nn.init, name)(lib.empty(3, 4, **options))


SHORT_TIME = [
    {}, {"hop_length": 3}, {"win_length": 7}, {"center": False}, {"normalized": True}, {"onesided": False},
    {"pad_mode": "constant", "hop_length": 5, "win_length": 9}, {"pad_mode": "circular"}, {"n_fft": 13},
]  # fmt: skip


@pytest.mark.parametrize("options", SHORT_TIME, ids=str)
def test_short_time_transform_and_its_inverse(options):
    options = {"n_fft": 12} | options
    back = {name: value for name, value in options.items() if name != "pad_mode"}

    def there_and_back(t, signal, window):
        spectra = t.stft(signal, window=window, return_complex=True, **options)
        return spectra, t.istft(spectra * (1 + 1j), window=window, **back)

    window = uniform(options.get("win_length", options["n_fft"]), low=0.5)
    compare(there_and_back, uniform(2, 40), window, tolerance=1e-4)


SIGNALS = {
    "x": uniform(40),
    "z": uniform(2, 40, dtype="complex64"),
    "spectra": uniform(7, 9, dtype="complex64"),
    "both": uniform(2, 12, 9, dtype="complex64"),
    "taper": uniform(12, low=0.5, dtype="complex64"),
}


@pytest.mark.parametrize(
    "source",
    rows("""
    t.stft(x, 12, return_complex=False); t.stft(z, 12); t.stft(x, 12, window=taper)
    t.stft(x, 12, 2, 6, center=False, return_complex=True, align_to_window=True)
    t.istft(spectra, 12, length=20); t.istft(spectra, 12, length=50)
    t.istft(spectra, 13, center=False, length=9)
    t.istft(both, 12, window=taper, return_complex=True); t.istft(both, 12)
    """),
)
def test_short_time_transforms_of_other_signals(source):
    compare(*expression(source, SIGNALS), tolerance=1e-4)


@pytest.mark.parametrize(
    "source",
    rows("""
    t.stft(x, 12); t.stft(z, 12, onesided=True); t.stft(x, 50, center=False, return_complex=True)
    t.istft(spectra, 20); t.istft(spectra.real, 12); t.istft(spectra, 12, return_complex=True)
    t.istft(spectra, 12, window=taper.real * 0)
    """),
)
def test_short_time_errors(source):
    compare_errors(*expression(source, SIGNALS))
