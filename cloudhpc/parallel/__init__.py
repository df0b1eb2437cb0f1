"""MPI: launcher detection, each rank's share of its node, and the work queue."""
