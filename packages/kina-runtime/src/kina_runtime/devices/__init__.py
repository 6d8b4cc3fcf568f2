"""Runs one program on each device of a mesh: on threads of this process, or on the ranks of an MPI job."""
