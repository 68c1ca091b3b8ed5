"""What libraries for probabilistic programming, Gaussian processes and images rely on, without them."""

import pickle
import warnings

import numpy as np
import pytest
import scipy.special
import torch

import braze

both = pytest.mark.parametrize("t", [torch, braze], ids=["torch", "braze"])


@both
def test_a_transform_or_a_distribution_may_be_a_module(t):
    class Shift(t.distributions.Transform, t.nn.Module):
        __hash__ = t.nn.Module.__hash__

        def __init__(self):
            super().__init__(cache_size=1)
            self.shift = t.nn.Parameter(t.ones(2))

    class Prior(t.distributions.Normal, t.nn.Module):
        def __init__(self, validate):
            super().__init__(0.0, 1.0, validate)
            self.shift = t.nn.Parameter(t.ones(2))

    for module in Shift(), Prior(True), Prior(False):
        assert list(module.state_dict()) == ["shift"]


@both
def test_a_subclass_may_give_log_normal_its_base(t):
    class Own(t.distributions.LogNormal):
        def __init__(self):
            base = t.distributions.Normal(t.zeros(2), 2.0)
            super(t.distributions.LogNormal, self).__init__(base, t.distributions.ExpTransform())

    assert Own().scale.tolist() == [2, 2] and Own().mean.tolist() == pytest.approx([np.exp(2)] * 2)


@both
@pytest.mark.parametrize(
    ("family", "name"),
    [("LogNormal", "scale"), ("HalfNormal", "scale"), ("HalfCauchy", "scale"), ("InverseGamma", "rate")],
)
def test_parameters_follow_the_base(t, family, name):
    family = getattr(t.distributions, family)
    first = [1.0] * (len(family.arg_constraints) - 1)
    changed, wanted, x = family(*first, 1.0), family(*first, 3.0), t.tensor(0.5)
    setattr(changed.base_dist, name, t.tensor(3.0))
    assert getattr(changed, name) == 3 and changed.log_prob(x) == wanted.log_prob(x)
    assert repr(pickle.loads(pickle.dumps(changed))) == repr(wanted)
    with pytest.raises(ValueError, match=name):
        family(*first, -1.0)


@both
def test_a_subclass_may_change_a_normals_constraints_and_factor(t):
    class Own(t.distributions.MultivariateNormal):
        arg_constraints = {"scale_tril": t.distributions.constraints.lower_triangular}

    normal = Own(t.zeros(2), scale_tril=t.eye(2))
    normal._unbroadcasted_scale_tril = 2 * normal._unbroadcasted_scale_tril
    assert normal.variance.tolist() == [4, 4]


def test_distributions_load_from_their_former_attributes():
    shapes = {"_batch_shape": braze.Size(), "_event_shape": braze.Size()}
    log_normal = object.__new__(braze.distributions.LogNormal)
    vars(log_normal).update(shapes, loc=braze.tensor(0.0), scale=braze.tensor(2.0))
    normal = object.__new__(braze.distributions.MultivariateNormal)
    vars(normal).update(shapes, loc=braze.zeros(2), _factor=2 * braze.eye(2))
    assert log_normal.expand((2,)).scale.tolist() == [2, 2] and normal.variance.tolist() == [4, 4]


def test_a_beta_sample_moves_at_a_fixed_quantile():
    sizes = [0.05, 0.7, 3, 40, 5000]
    a, b, quantile = (x.ravel() for x in np.meshgrid(sizes, sizes[1:], [0.02, 0.3, 0.5, 0.7, 0.98]))
    below, x, above = (scipy.special.betaincinv(a * step, b, quantile) for step in (1 - 2e-5, 1, 1 + 2e-5))
    slope = braze._dirichlet_grad(*map(braze.tensor, (x, a, a + b)))
    np.testing.assert_allclose(slope.numpy() * (1 - x), (above - below) / (4e-5 * a), rtol=1e-5)


def test_each_dirichlet_sample_has_pytorchs_gradient():
    def draw(t):
        t.manual_seed(0)
        concentration = t.tensor([[0.6, 2.0, 5.0], [15.0, 12.0, 30.0]] * 2, requires_grad=True)
        shares = t.distributions.Dirichlet(concentration).rsample()
        shares[:, 0].log().sum().backward()
        gammas = t._standard_gamma(concentration, t.Generator().manual_seed(1))
        slopes = t._standard_gamma_grad(concentration.detach(), gammas.detach())
        drawn = shares, gammas, t._sample_dirichlet(concentration.detach())
        return [x.tolist() for x in drawn], [concentration.grad.tolist(), slopes.tolist()]

    (samples, gradients), wanted = draw(braze), draw(torch)
    np.testing.assert_allclose(samples, wanted[0], rtol=1e-5)
    # PyTorch's are fitted approximations.
    np.testing.assert_allclose(gradients, wanted[1], rtol=5e-3)


@both
def test_asking_about_vmap(t):
    asked, plain = t._C._functorch, t.ones(2)

    def sample(x):
        assert [level.key() for level in asked.get_interpreter_stack()] == [asked.TransformType.Vmap]
        assert asked.is_batchedtensor(x) and asked.is_functorch_wrapped_tensor(x[0])
        assert not asked.is_batchedtensor(plain) and not asked.is_functorch_wrapped_tensor(plain)
        assert asked.get_unwrapped(x).tolist() == [[0, 1], [2, 3], [4, 5]]
        return x

    t.vmap(sample)(t.arange(6.0).view(3, 2))
    assert asked.get_interpreter_stack() is None and t._C._len_torch_dispatch_stack() == 0


@both
def test_older_sparse_names(t):
    with warnings.catch_warnings(action="ignore"):
        indices, values = t.tensor([[0, 1], [2, 0]]), t.tensor([3.0, 4.0], dtype=t.float64)
        matrix = t.sparse.DoubleTensor(indices, values, t.Size([2, 3]))
        assert t.dsmm(matrix, t.ones(3, 1, dtype=t.float64)).tolist() == [[3], [4]]
        assert isinstance(matrix, t.sparse.DoubleTensor) and not isinstance(matrix, t.sparse.FloatTensor)
        assert t.sparse.FloatTensor(2, 1).to_dense().tolist() == [[0], [0]]
        assert t.sparse.FloatTensor(indices, values).dtype is t.float64


@both
def test_smaller_names(t):
    x = t.tensor([1.0])
    assert t.selu_(x) is x and x.item() == pytest.approx(1.0507, 1e-4)
    assert x._cdata == x._cdata != x.detach()._cdata
    assert t.distributed._rank_not_in_group(t.distributed.GroupMember.NON_GROUP_MEMBER)
    assert not t.distributed._rank_not_in_group(None)
    with pytest.warns(FutureWarning):
        assert t.distributions.Normal(x, 1.0).sample_n(3).shape == (3, 1)
