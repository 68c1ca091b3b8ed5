"""The operators under test, as expressions over named inputs. `t` is the library."""

import numpy as np

from tests.oracle import given, integers, rows, uniform

SPECIAL_VALUES = [
    -np.inf,
    -1e30,
    -2.5,
    -1.0,
    -0.5,
    -0.0,
    0.0,
    1e-30,
    0.5,
    1.0,
    1.5,
    2.5,
    1e30,
    np.inf,
    np.nan,
]
INPUTS = {
    "x": uniform(3, 5),
    "y": uniform(3, 5, seed=1),
    "v": uniform(5),
    "w": uniform(5, seed=1),
    "m": uniform(5, 4),
    "cube": uniform(2, 3, 5),
    "boxes": uniform(2, 5, 3),
    "wide": uniform(3, 70),
    "p": uniform(3, 5, low=0.1, high=0.9),
    "s": uniform(),
    "e": uniform(0, 5),
    "z": uniform(3, 5, dtype="complex64"),
    "zm": uniform(5, 4, dtype="complex64"),
    "h": uniform(3, 5, dtype="float16"),
    "bf": uniform(3, 5, dtype="bfloat16"),
    "n": integers(3, 5),
    "k": integers(5, low=1),
    "bytes8": integers(3, 5, low=0, high=256, dtype="uint8"),
    "mask": given(uniform(3, 5, seed=2).data > 0),
    "at": integers(3, 5, low=0, high=3),
    "order": given([[2, 0, 4], [1, 3, 0]]),
    "picks": given([2, 0, 2]),
    "ties": given([[1.0, 4.0, 4.0, 0.0], [0.0, 0.0, -1.0, -1.0], [2.0, 0.0, 2.0, 3.0]]),
    "gaps": given([[1.0, np.nan, 3.0, -2.0], [0.5, 2.0, -1.0, 4.0]]),
    "edges": given([-1.5, -0.25, 0.0, 1.0]),
    "odd": given(SPECIAL_VALUES),
}

UNARY = rows("""
    abs; neg; sign; floor; ceil; trunc; round; frac; square; reciprocal; sqrt; rsqrt; exp; exp2; expm1; log
    log2; log10; log1p; sin; cos; tan; asin; acos; atan; sinh; cosh; tanh; asinh; acosh; atanh; sigmoid
    relu; erf; erfc; deg2rad; rad2deg; nan_to_num
""")
PREDICATES = rows("""
    isnan; isinf; isfinite; isposinf; isneginf; isreal; signbit; logical_not; angle
""")
BINARY = rows("""
    add; sub; mul; div; fmod; remainder; pow; atan2; hypot; copysign; xlogy; maximum; minimum; fmax; fmin
    logaddexp; logaddexp2
""")
COMPARISONS = rows("""
    eq; ne; lt; le; gt; ge; logical_and; logical_or; logical_xor; isclose; nextafter; heaviside
""")

# Values and gradients are compared.
DIFFERENTIABLE = rows("""
    z * z.conj() + 2j - x / z; z.exp().log() + z.sqrt(); z.tanh() + z.asin(); z ** v; z.abs() + z.angle()
    t.polar(p, x); t.view_as_real(z * z); t.complex(x, y).mH; z @ zm; z.sum(0) + z.prod(0); z.cumsum(1)
    z.var(1); z[:, :3].det()
    z.norm(); z[picks]; t.cat([z, x]); z.scatter_add(0, at, z); t.conv1d(z[None], z[:2, :3, None])
    t.fft.fft(z); t.fft.ifft2(zm, norm="ortho"); t.fft.rfft(wide); t.fft.irfft(z, 16); t.fft.rfft(wide, 67)
    t.nn.functional.fold(wide.reshape(1, 10, 21), (1, 90), (1, 10), stride=4)
    t.fft.hfft(zm, dim=0); t.stft(wide, 8, window=t.hann_window(8).to(wide), return_complex=True)
    t.add(x, v, alpha=2.5); t.sub(x, 2, alpha=3); 2 - x; 2 / x; -x
    abs(x); x % 0.7; 2 ** x; x ** 3; p ** -0.5; p ** 1.7
    t.div(x, y, rounding_mode='floor'); t.div(x, y, rounding_mode='trunc'); t.float_power(p, y); t.ldexp(x, y)
    x.clamp(-1, 0.5); x.clamp(min=v); x.clamp(y, v); x.clamp(1, -1); ties.clamp(0, 2); ties.relu(); ties.abs()
    ties.maximum(ties.flip(1)); x.round(decimals=1)
    t.where(mask, x, v); t.where(mask, x, 0.5); x.where(mask, y)
    x.masked_fill(mask, -inf); x.masked_fill(mask, s); x.lerp(y, 0.3); x.lerp(v, p); t.frexp(x)
    x.addcmul(y, v, value=0.5); x.addcdiv(y, p, value=-2)
    x.clone().mul_(y).add_(v).sigmoid_(); x.clone().clamp_(0)
    x.sum(); cube.sum((0, 2), keepdim=True); x.sum(1, dtype=t.float64); x.sum(axis=0); cube.mean(-2); s.sum(0)
    x.prod(); ties.prod(1); gaps.nansum(1); gaps.nanmean(0); x.logsumexp(1); cube.logsumexp((0, 1), True)
    x.softmax(1); cube.softmax(0); x.log_softmax(-1); (x * 1e4).log_softmax(0); s.softmax(0)
    ties.max(); ties.min(); ties.amax(1); ties.amin((0, 1))
    ties.max(1); ties.min(0, keepdim=True); t.max(x, v)
    gaps.max(dim=1); s.max(0); x.var(); x.var(False); x.var(1, unbiased=False); cube.std((0, 2), correction=2)
    t.var_mean(x, 0); t.std_mean(x, dim=1, keepdim=True); (x * 0).std(1)
    x.norm(); x.norm(1, 0); x.norm(3, dim=1, keepdim=True)
    x.norm(inf); ties.norm(0); (x * 0).norm(); x.dist(v, 1.5)
    x.renorm(2, 0, 2.5); x.cumsum(1); ties.cumprod(1)
    ties.cummax(1); ties.cummin(0); (x * 90).logcumsumexp(1)
    x.diff(); x.diff(2, 0, prepend=y); t.trapezoid(x, v)
    t.trapezoid(x, dx=0.5, dim=0); t.cumulative_trapezoid(x, y)
    t.gradient(x); t.gradient(x, spacing=(p[0].cumsum(0),), dim=1, edge_order=2)
    x.sort(); ties.sort(dim=1, descending=True, stable=True); gaps.sort(descending=True); x.msort(); s.sort()
    x.topk(2); x.topk(1, 0, largest=False); wide.topk(3)
    wide.topk(4, largest=False); gaps.topk(1, largest=False)
    x.kthvalue(2); x.median(); ties.median(); x.median(0); gaps.median(1); gaps.nanmedian(1); x.quantile(0.3)
    x.quantile(p[0], 1, True); gaps.nanquantile(0.6, 1); x.quantile(0.4, 1, interpolation='nearest')
    x.gather(0, at); x.gather(1, order); x.index_select(0, picks); x.take(n); x.take_along_dim(at[:1], 0)
    x.scatter(1, order, 7.0); x.scatter(1, order, y[:2, :3]); x.scatter_add(0, at, y); x.masked_select(mask)
    x.scatter_reduce(0, at, y, 'prod'); x.scatter_reduce(0, at, y, 'mean', include_self=False)
    x.scatter_reduce(0, at, y, 'amax'); x.scatter_reduce(0, at, y, 'amin', include_self=False)
    x.index_add(0, picks, y, alpha=2); x.index_copy(1, order[0], y[:, :3]); x.index_fill(1, picks, -1)
    x.index_reduce(0, picks, y, 'mean'); x.put(picks, v[:3], accumulate=True); x.masked_scatter(mask, y)
    x.repeat_interleave(2, 1); x.repeat_interleave(picks, 0); x.repeat_interleave(3)
    x[1]; x[:, 1:4:2]; x[None, ..., -1]; x[mask]; x[picks]
    x[picks, order[0]]; cube[:, picks, 1:]; cube[[0, 1], :, [4, -1]]
    x.index_put((picks,), v, accumulate=True); x.index_put((mask,), s)
    x @ m; cube @ m; cube @ boxes; v @ m; x @ v; x.mm(m)
    cube.bmm(boxes); x.mv(v); v.dot(w); v.vdot(w); v.outer(w)
    t.addmm(m[0], x * nan, m, alpha=0).detach(); t.addmv(s, x * nan, v, alpha=0).detach()
    t.addr(s, v * nan, v, alpha=0).detach()
    t.addmm(m[0], x, m); t.addmm(m[0] * nan, x, m, beta=0, alpha=2).detach(); t.addmv(s, x, v, beta=0.5)
    t.baddbmm(s, cube, boxes, alpha=3); t.addbmm(s, cube, boxes); t.addr(v, v, w, beta=2); t.inner(cube, x)
    t.kron(x, v); t.cross(x, y, dim=0); x.trace()
    t.tensordot(cube, boxes, ([0, 2], [0, 1])); t.tensordot(x, m, 1)
    t.einsum('bij,bjk->bik', cube, boxes); t.einsum('ii->i', m[:4]); t.einsum('...j,j', cube, v)
    t.einsum('i,jk,ki->j', v, x[:, :4], m.t()); t.einsum('ij,ij->', x, y[:1]); t.einsum(x, [0, 1], m, [1, 2])
    x.cov(); x.cov(fweights=k, aweights=p[0]); x.corrcoef(); t.cdist(x, y); t.cdist(cube, x, 1); t.cdist(x, x)
    h * h + 1; h.sum(1); h.softmax(1); h.sigmoid(); bf.var(1); bf.exp()
    bf @ bf.t(); bf.cumsum(1); bf.sort(stable=True)
    e.sum(0); e.prod(0); e.amax(1); e.softmax(1); e.cumsum(0)
    e.sort(); e.topk(2); e @ m; e.t() @ e; e.exp() + v
    e.index_select(1, picks); e.logsumexp(0); e.norm(); x[mask & ~mask]; x.topk(0)
""")

# These have a second derivative that differs from zero, and a gradient that is overridden.
TWICE_DIFFERENTIABLE = rows("""
    (z * z.conj().sin()).abs()
    x.sigmoid(); p.rsqrt(); p.reciprocal(); x.softmax(1); x.log_softmax(1); x.logsumexp(0); x.var(1); x.std(0)
    x.norm(); x.norm(3, 1); x.prod(1); x.cumprod(1); x.logaddexp(y)
    x.xlogy(p); x.max(1).values.square(); x ** 3
""")

VALUES_ONLY = rows("""
    z == z.conj(); (z / mask).isfinite(); (x * 300).to(t.float8_e4m3fn).float(); x.to(t.float8_e5m2).double()
    n.to(t.uint16).float(); n.to(t.uint32).long(); n.to(t.uint64).double()
    n + k; n * 3; n // k; n % -4; n.fmod(k); n / k
    n.div(k, rounding_mode='trunc'); n ** 2; k ** k; 2 ** k; n ** k
    n & k; n | 5; n ^ k; ~n; n << k; n >> 1; mask ^ mask[0]; ~mask; mask + mask
    n.gcd(k); x.ldexp(n); h.nextafter(h[0]); n.lcm(k); bytes8 * 3; -bytes8
    n.abs(); n.sign(); n.floor(); n.sqrt(); n.sigmoid(); n.relu()
    n.clamp(-2, 3); n.clamp(max=0.5); mask.sign()
    n.sum(); mask.sum(0); bytes8.sum(1); n.prod(1); bytes8.cumsum(1)
    mask.cumsum(0); n.max(1); mask.max(); n.trace()
    mask.any(); mask.all(0); bytes8.any(1); x.all((0, 1))
    n.count_nonzero(0); t.aminmax(x, dim=1); n @ n.t(); k.dot(k)
    ties.argmax(1); ties.argmin(0, True); ties.argmax()
    gaps.argmin(1); gaps.argmax(keepdim=True); n.logsumexp(1)
    t.equal(x, x); t.equal(x, y); t.equal(x, v); t.equal(odd, odd); t.allclose(x, x + 1e-7); t.allclose(x, y)
    t.allclose(odd, odd, equal_nan=True); odd.clamp(-1, 1)
    x.clamp(nan); t.frexp(odd[1:-2]); odd.sort().values
    odd.cummax(0); odd.logsumexp(0); odd[:-1].logsumexp(0)
    odd[:1].logsumexp(0); gaps.median(); gaps.quantile(0.5, 1)
    ties.argsort(stable=True); n.mode().values; ties.mode(1).values; n.median(1).values; mask.diff()
    n.unique(); n.unique(return_inverse=True, return_counts=True); at.unique(dim=1, return_inverse=True)
    at.unique_consecutive(return_counts=True)
    ties.unique_consecutive(dim=1, return_inverse=True)
    gaps.unique()
    n.nonzero(); mask.nonzero(as_tuple=True); t.where(mask)
    s.nonzero(); mask.argwhere(); mask.nonzero_static(size=9)
    t.searchsorted(edges, x); t.searchsorted(edges, 0.0, right=True); t.bucketize(odd, edges, out_int32=True)
    t.searchsorted(x, y, sorter=x.argsort()); t.isin(n, k)
    t.isin(wide[:, :9], wide[1]); t.isin(3, k, invert=True)
    k.bincount(); k.bincount(v, minlength=12); x.histc(4); x.histc(5, -1, 1); t.repeat_interleave(picks)
    x.histogram(4); x.histogram(edges, weight=p, density=True); t.histogramdd(m[:, :2], [2, 3])
    x.scatter(0, at, y, reduce='add')
    x.scatter(0, at, 2.0, reduce='multiply')
    n.scatter_reduce(0, at, n, 'mean')
    t.add(x, y, out=t.empty_like(x)); t.max(x, 1, out=(x[:, 0].clone(), n[:, 0].clone()))[1]; t.vander(v, 3)
    e.mean(); e.var(0); e.median(); (e > 0).all(); (e > 0).any(0); e.nonzero(); e.unique(); e.argmax(1)
""")

ERRORS = rows("""
    x + m; mask - mask; -mask; n // 0; n % (n * 0); n ** -1; x & y
    n.add(n, alpha=0.5); n.clone().div_(2); v.clone().add_(x)
    x.div(y, rounding_mode='up'); x.clamp(); t.where(x, x, y)
    x.masked_fill(n, 0); x.masked_fill(mask, v); x.gcd(y)
    x.lerp(h, 0.5); n.addcdiv(n, n); x.isclose(n); mask.abs(); x.exp(1); t.exp(2.0); x.sum(nothing=1)
    x.sum(2); x.sum((0, 0)); n.mean(); n.var(); n.norm(); n.softmax(0)
    e.max(); e.max(0); e.amax(0); e.argmax(); mask.argmax()
    x.cumsum(2); x.sort(3); x.topk(6); x.kthvalue(0); e.median(0); x.quantile(1.5); n.quantile(0.5)
    x.gather(0, picks); x.gather(0, order); x.gather(0, x)
    x.gather(1, n); x.scatter(0, order, y); x.scatter(0, at, n)
    x.scatter_add(0, at, y[:1]); x.scatter_reduce(0, at, y, 'median')
    x.index_select(0, picks + 1); x.index_select(0, at)
    x.index_add(0, picks, m); x.index_fill(0, picks + 1, 0)
    x.take(picks + 15); x.masked_select(n); x.masked_scatter(mask, s)
    x[3]; x[0, 0, 0]; x[picks + 1]; x[mask[0]]; x[x]; x[::-1]; x[picks, k]
    x @ x; x @ m.double(); s @ s; cube.mm(m); x.bmm(m)
    cube.bmm(boxes[:1]); x.dot(y); x.mv(y); x.outer(v); t.addmm(v, x, m)
    t.cross(x, y, dim=1); v.trace(); t.einsum('ij,jk', x, x)
    t.einsum('i', x); t.einsum('ij->k', x); t.einsum('ii', x)
    t.einsum('ij,jk', x); t.einsum('i1', x); t.cdist(x, m)
    cube.cov(); n.bincount(); (-k).bincount(); x.histc(0)
    x.maximum(0); x.isclose(y, rtol=-1); x.logaddexp(1)
    t.searchsorted(x, v); t.bucketize(x, x); x.repeat_interleave(-1); x.repeat_interleave(picks, 1)
""")
