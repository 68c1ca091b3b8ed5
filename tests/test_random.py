"""A seed gives PyTorch's numbers, and leaves the stream where PyTorch leaves it."""

import pickle

import numpy as np
import pytest
import torch

import braze
from tests.oracle import rows

EXACT = """
t.rand(700); t.rand(5, dtype=t.double); t.rand(3000, dtype=t.half); t.rand(3000, dtype=t.bfloat16); t.rand(0)
t.empty(99).uniform_(-0.3, 0.7); t.empty(3, 4).t().uniform_(); t.rand_like(t.ones(3, 4).t()); t.randperm(50)
t.randint(7, (9,)); t.randint(-5, 2**40, (3,)); t.randint(low=1, high=2**28, size=(3,)); t.randperm(1)
t.randint_like(t.ones(4), 2, 9); t.empty(5).random_(); t.empty(5).random_(3); t.empty(5).double().random_()
t.empty(5).long().random_(); t.empty(5).int().random_(); t.empty(5).byte().random_()
t.empty(5).bool().random_()
t.empty(5).long().random_(-9, None); t.empty(50).bernoulli_(0.3); t.empty(5, 8).t().bernoulli_(0.5)
t.rand(50).bernoulli(); t.rand(50).double().bernoulli(); t.rand(5, 8).t().bernoulli()
t.ones(9).bernoulli(0.5)
t.empty(4, 9).bernoulli_(t.rand(9)); t.rand(9).multinomial(4); t.rand(3, 9).multinomial(1)
t.rand(3, 9).multinomial(20, True); t.rand(9, 3).t().multinomial(2); t.poisson(t.rand(40) * 30)
t.empty(20).geometric_(0.2); t.rand(3, generator=t.Generator().manual_seed(2**40 + 5))
t.rand(2, generator=t.Generator())
"""
ROUNDED = """
t.randn(3); t.randn(16); t.randn(5, 21); t.randn(37, dtype=t.double); t.randn(())
t.randn(40, dtype=t.bfloat16)
t.cat([t.randn(3), t.randn(20), t.randn(2)]); t.empty(5, 6).t().normal_(1, 2); t.randn_like(t.ones(5, 6).t())
t.normal(2, 3, (20,)); t.normal(t.ones(3)); t.normal(1.0, t.rand(20)); t.normal(t.rand(2, 1), t.rand(3))
t.empty(20).exponential_(2); t.empty(20).cauchy_(1, 2); t.empty(21).log_normal_(0, 1)
t.empty(20).double().uniform_(2, 5)
"""


@pytest.mark.parametrize("source", rows(EXACT + ROUNDED))
def test_draws(source):
    results = []
    for library in (braze, torch):
        library.manual_seed(1234)
        drawn = eval(source, {"t": library})
        results.append((drawn.tolist(), str(drawn.dtype)[6:], library.rand(2).tolist()))
    got, want = results
    assert got[1:] == want[1:]
    if source in rows(EXACT):
        assert got[0] == want[0]
    else:
        np.testing.assert_allclose(got[0], want[0], rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("used", [0, 3, 1000])
@pytest.mark.parametrize(("source", "target"), [(braze, torch), (torch, braze)])
def test_state_moves_between_libraries(source, target, used):
    source.manual_seed(7)
    source.rand(used), source.randn(used % 10)
    target.set_rng_state(target.tensor(source.get_rng_state().tolist(), dtype=target.uint8))
    assert target.initial_seed() == 7
    assert target.randn(3).tolist() == pytest.approx(source.randn(3).tolist())
    assert target.rand(700).tolist() == source.rand(700).tolist()


def test_generators_pickle_and_fork():
    generator = braze.Generator().manual_seed(3)
    twin = pickle.loads(pickle.dumps(generator))
    assert braze.rand(3, generator=twin).tolist() == braze.rand(3, generator=generator).tolist()
    with braze.random.fork_rng():
        inside = braze.rand(3).tolist()
    assert braze.rand(3).tolist() == inside


@pytest.mark.parametrize(
    "source",
    rows("""
    t.randint(3, 3, (1,)); t.randint(300, (1,), dtype=t.uint8); t.randperm(-1); t.rand(1, dtype=t.long)
    t.ones(2).uniform_(1, 0); t.ones(2).normal_(0, -1); t.normal(0.0, -t.ones(2)); t.ones(2).bernoulli_(2)
    (t.ones(2) * 2).bernoulli(); t.zeros(2).multinomial(1); t.ones(2).multinomial(3); t.poisson(-t.ones(1))
    (t.ones(2) / 0).multinomial(1); t.ones(2, requires_grad=True).normal_(); t.set_rng_state(t.ones(3).byte())
    """),
)
def test_bad_arguments(source):
    for library in (torch, braze):
        with pytest.raises(RuntimeError):
            eval(source, {"t": library})


@pytest.mark.parametrize("count", [8191, 8192, 50_001])
def test_long_draws_continue_the_same_stream(count):
    def draws(t):
        t.manual_seed(5)
        return [
            t.rand(3),
            t.empty(count).bernoulli_(0.3),
            t.rand(2 * count),
            t.rand(count, dtype=t.float64),
            t.randint(1000, (2 * count,)),
            t.randint(1 << 40, (count,)),
            t.empty(2 * count, dtype=t.int32).random_(),
            t.randperm(2 * count + 1),
            t.rand(3),
        ]

    assert [x.tolist() for x in draws(braze)] == [x.tolist() for x in draws(torch)]
