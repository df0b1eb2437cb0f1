import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from cloudhpc.clustering.lloyd import kmeans, renumbered


def blobs(device, spread=0.1):
    torch.manual_seed(0)
    return (torch.randn(6, 9).repeat(50, 1) + spread * torch.randn(300, 9)).to(device)


def test_follows_scikit_learn_from_the_same_start(device):
    x = blobs(device, spread=1.5).double()
    found = kmeans(x, 5, start=x[:5], fresh_starts=0)
    expected = KMeans(5, init=x[:5].cpu(), tol=0).fit(x.cpu())
    assert_array_equal(found.labels.cpu(), expected.labels_)
    assert_allclose(found.centroids.cpu(), expected.cluster_centers_)
    assert found.cost == pytest.approx(expected.inertia_)


def test_spherical_centroids_are_mean_directions(device):
    x = F.normalize(blobs(device), dim=1)
    centroids, labels, _ = kmeans(x, 6, spherical=True)
    assert adjusted_rand_score(np.arange(300) % 6, labels.cpu()) == 1
    torch.testing.assert_close(centroids, F.normalize(torch.stack([x[labels == i].sum(0) for i in range(6)]), dim=1))


@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize("distinct", [1, 2, 300])
def test_no_class_is_left_empty(device, spherical, distinct):
    x = F.normalize(blobs(device), dim=1)[torch.arange(300) % distinct]
    centroids, labels, _ = kmeans(x, 7, spherical=spherical, start=x[[0] * 7], fresh_starts=0, rounds=10)
    assert set(labels.tolist()) == set(range(7))
    assert centroids.isfinite().all()


def test_classes_keep_their_numbers(device):
    x = blobs(device)
    first, second = kmeans(x, 6, seed=1), kmeans(x, 6, seed=2)
    assert not torch.equal(first.labels, second.labels)
    torch.testing.assert_close(renumbered(second, like=first.labels), first)
