"""Set the pace of Python's collector. Importing this first also spares the other imports most collections."""

import gc

# The collector runs after a count of new objects, and a call makes about ten where PyTorch's makes one.
# Unless the program has chosen its own count, this gives the collector the pace that it would have there.
if gc.get_threshold()[0] in (700, 2000):
    gc.set_threshold(10 * gc.get_threshold()[0])
