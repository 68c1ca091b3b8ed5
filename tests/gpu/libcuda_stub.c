/* A stand-in libcuda.so.1 that asks Python for each function, so that the real bindings can be tested. */
void *(*resolver)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
    *function = resolver(name);
    if (status) *status = *function ? 0 : 1;
    return 0;
}
