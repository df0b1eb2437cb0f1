"""From feature vectors to classes."""

from cloudhpc.clustering.hierarchy import cut_tree, ward
from cloudhpc.clustering.lloyd import kmeans

__all__ = ["cut_tree", "kmeans", "ward"]
