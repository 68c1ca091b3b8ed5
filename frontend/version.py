"""The toolkits that braze was built against: none, since it generates its kernels as it runs."""

cuda = hip = xpu = None
debug = False
