"""Random cloud patterns."""

import numpy as np


def pattern(
    random: np.random.Generator, shape: tuple[int, int], wavelength: float, elongation: float = 1.0
) -> np.ndarray:
    """A unit Gaussian field, with cells `wavelength` pixels apart, stretched in a random direction.

    Every pattern has the same distribution of values, so they differ in texture alone.
    """
    angle = random.uniform(0, np.pi)
    fy, fx = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
    along, across = fx * np.cos(angle) + fy * np.sin(angle), fy * np.cos(angle) - fx * np.sin(angle)
    ring = np.exp(-4 * (np.hypot(along * elongation, across) * wavelength - 1) ** 2).astype(np.float32)
    ring[0, 0] = 0
    field = np.fft.irfft2(np.fft.rfft2(random.standard_normal(shape, np.float32)) * ring, shape)
    return field / field.std()
