"""The parts of run.py. They use only the standard library: the peers run in their own processes,
and a child's peak memory starts at this process's."""
