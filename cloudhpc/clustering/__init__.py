"""From feature vectors to classes."""

from cloudhpc.clustering.hierarchy import cut_tree, ward

__all__ = ["cut_tree", "ward"]
