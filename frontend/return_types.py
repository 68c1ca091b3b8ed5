"""The named tuples that operations with several results return."""

from __future__ import annotations

import collections
from typing import Any

from braze.core.tensor.pickled_names import shared_with_torch


def _named(name: str, fields: str = "values indices") -> Any:
    def describe(self: Any) -> str:
        listed = ",\n".join(f"{field}={item!r}" for field, item in zip(self._fields, self))
        return f"{self.__module__}.{name}(\n{listed})"

    def new(cls: Any, *items: Any, **named: Any) -> Any:
        # PyTorch takes one sequence, which its pickles follow with an empty dictionary.
        if not named and (len(items) == 1 or (len(items) == 2 and type(items[1]) is dict and not items[1])):
            items = tuple(items[0])
        return base.__new__(cls, *items, **named)

    base: Any = collections.namedtuple(name, fields)  # type: ignore[misc]
    members = {
        "__slots__": (),
        "__module__": __name__,
        "__new__": new,
        "__repr__": describe,
        "__reduce__": lambda self: (type(self), (tuple(self), {})),
    }
    return shared_with_torch(type(name, (base,), members))


def __getattr__(name: str) -> Any:
    """PyTorch has a second class for the results of a call with `out=`."""
    if name.endswith("_out") and isinstance(found := globals().get(name.removesuffix("_out")), type):
        return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


max = _named("max")
min = _named("min")
cummax = _named("cummax")
cummin = _named("cummin")
sort = _named("sort")
topk = _named("topk")
kthvalue = _named("kthvalue")
median = _named("median")
nanmedian = _named("nanmedian")
mode = _named("mode")
aminmax = _named("aminmax", "min max")
frexp = _named("frexp", "mantissa exponent")
histogram = _named("histogram", "hist bin_edges")
histogramdd = _named("histogramdd", "hist bin_edges")
geqrf = _named("geqrf", "a tau")
lu_unpack = _named("lu_unpack", "P L U")
qr = _named("qr", "Q R")
slogdet = _named("slogdet", "sign logabsdet")
svd = _named("svd", "U S V")
triangular_solve = _named("triangular_solve", "solution cloned_coefficient")
linalg_cholesky_ex = _named("linalg_cholesky_ex", "L info")
linalg_eig = _named("linalg_eig", "eigenvalues eigenvectors")
linalg_eigh = _named("linalg_eigh", "eigenvalues eigenvectors")
linalg_inv_ex = _named("linalg_inv_ex", "inverse info")
linalg_lstsq = _named("linalg_lstsq", "solution residuals rank singular_values")
linalg_lu = _named("linalg_lu", "P L U")
linalg_lu_factor = _named("linalg_lu_factor", "LU pivots")
linalg_lu_factor_ex = _named("linalg_lu_factor_ex", "LU pivots info")
linalg_qr = _named("linalg_qr", "Q R")
linalg_slogdet = _named("linalg_slogdet", "sign logabsdet")
linalg_solve_ex = _named("linalg_solve_ex", "result info")
linalg_svd = _named("linalg_svd", "U S Vh")
linalg_ldl_factor = _named("linalg_ldl_factor", "LD pivots")
linalg_ldl_factor_ex = _named("linalg_ldl_factor_ex", "LD pivots info")
