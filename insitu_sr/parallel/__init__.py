"""MPI ranks, threads and devices."""
