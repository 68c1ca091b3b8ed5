"""The composites that autocast runs in float32 on one kind of device only, by name.

PyTorch's CPU kernels take half types for most arithmetic, and its GPU kernels for most layers.
"""

_BY_DEVICE = {
    "cpu": """
        adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d cholesky_inverse cholesky_solve geqrf
        linalg_cholesky linalg_eigh linalg_eigvalsh linalg_householder_product linalg_inv linalg_matrix_rank
        linalg_pinv linalg_qr linalg_solve linalg_svd linalg_svdvals max_pool3d max_unpool nanquantile ormqr
        quantile trace
    """,
    "cuda": """
        acos asin cosh cumprod cumsum dist erfinv exp expm1 group_norm layer_norm linalg_vector_norm log
        log10 log1p log2 log_softmax logsumexp pow reciprocal renorm rsqrt sinh softmax softplus sum tan
    """,
}
FLOAT32_ONLY_ON = {name: device for device, names in _BY_DEVICE.items() for name in names.split()}
