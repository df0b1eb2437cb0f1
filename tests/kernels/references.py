"""The kernels in float64 NumPy and SciPy, sharing no code with the product."""

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax


def two_nearest(x, centroids, metric):
    x, centroids = np.float64(x), np.float64(centroids)
    distances = np.pad(cdist(x, centroids, metric), ((0, 0), (0, 1)), constant_values=np.inf)
    ranked = np.sort(distances, axis=1)
    return distances.argmin(axis=1), ranked[:, 0], ranked[:, 1]


def restoration(restored, images, angles):
    """Each image's loss and best angle's index, and the gradient of the mean loss."""
    batch, channels, size, _ = restored.shape
    factor = images.shape[-1] // size
    differences = []
    for index in range(angles):
        turned = ndimage.rotate(
            np.float64(images), 360 * index / angles, axes=(2, 3), reshape=False, order=1, mode="grid-constant"
        )
        differences.append(restored - turned.reshape(batch, channels, size, factor, size, factor).mean(axis=(3, 5)))
    differences = np.array(differences)
    errors = np.mean(differences**2, axis=(2, 3, 4))
    best = errors.argmin(axis=0)
    return errors.min(axis=0), best, 2 * differences[best, np.arange(batch)] / restored.size


def dino(student, teacher, center, student_temp=0.1, teacher_temp=0.05):
    """The loss, the teacher's mean and the student's gradient."""
    student, teacher = np.float64(student), np.float64(teacher)
    targets, logs = (softmax((teacher - center) / teacher_temp, axis=2), log_softmax(student / student_temp, axis=2))
    pairs = 1 - np.eye(len(teacher), len(student))
    pairs /= pairs.sum() * student.shape[1]
    wanted = np.einsum("ts,tbk->sbk", pairs, targets)
    gradient = (np.exp(logs) * pairs.sum(axis=0)[:, None, None] - wanted) / student_temp
    return -(wanted * logs).sum(), teacher.mean(axis=(0, 1)), gradient
