"""Training on several ranks. The tests start the other files here under `mpiexec`."""
