"""Communication between ranks, on MPI and NCCL. No part of it waits for a realize."""
