"""The stages: patches, train, cluster, label."""
