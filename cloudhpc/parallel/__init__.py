"""Launcher detection, each rank's share of its node, the MPI work queue and the training team."""
