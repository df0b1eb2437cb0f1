"""Self-supervised methods: each is its networks and the loss of one step."""

from cloudhpc.methods.deepcluster import DeepCluster
from cloudhpc.methods.dino import Dino
from cloudhpc.methods.ricc import Ricc
from cloudhpc.training.method import Method

METHODS: dict[str, type[Method]] = {"ricc": Ricc, "dino": Dino, "deepcluster": DeepCluster}
