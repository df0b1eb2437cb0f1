"""Linear trends of many monthly series at once, with errors that allow for autocorrelation.

Each platform and calendar month has a level of its own, so a trend comes only from comparing like with like.
Its error comes from how much slow cosines explain beside it: under no trend, the line is just one more slow wave.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from cloudhpc.analysis.properties import ratio
from cloudhpc.errors import require

SHORTEST_RECORD = 5  # calendar years with data
LEAST_COVER = 2 / 3  # of the record's years, for one cell
FEWEST_WAVES = 3
THIN_MONTH = 0.1  # of the usual weight. Such a month counts in the fit, but would only be a spike in the series
MOST_GIB = 16
MONTHS_AT_A_TIME = 12
VALUES_AT_A_TIME = 2**17


class Fit(NamedTuple):
    """(series, cell). Where a cell has too few years, all is NaN."""

    mean: np.ndarray  # at the middle of the record
    slope: np.ndarray  # in a decade
    error: np.ndarray
    freedom: np.ndarray

    def half_width(self, confidence: float) -> np.ndarray:
        degrees, which = np.unique(self.freedom, return_inverse=True)
        return special.stdtrit(degrees, (1 + confidence) / 2)[which] * self.error

    def p_value(self) -> np.ndarray:
        return 2 * special.stdtr(self.freedom, -ratio(np.abs(self.slope), self.error))


class Trends(NamedTuple):
    cells: Fit
    pooled: Fit  # of one cell: the whole region
    series: np.ndarray  # (series, month) for the region, without the seasons and the platforms' differences


def years_of(months: np.ndarray) -> int:
    return len(np.unique(months.astype("datetime64[Y]")))


class Regression:
    """Weighted least squares, from sums that are gathered month by month."""

    def __init__(self, months: np.ndarray, platforms: int, series: int, cells: int) -> None:
        """`months` are consecutive."""
        self.months, self.calendar = months, months.astype(np.int64) % 12
        middles, waves = np.arange(len(months)) + 0.5, max(FEWEST_WAVES, round(len(months) / 24))
        needed = 8 * cells * (len(months) * platforms + series * (12 * platforms + waves + MONTHS_AT_A_TIME)) / 2**30
        require(
            needed <= MOST_GIB,
            f"trends in {cells:,} cells would take {needed:,.0f} GiB, past the limit of {MOST_GIB}; "
            "choose a coarser --resolution or a smaller --region",
        )
        # The first cosine is left out, as it is nearly the line itself.
        cosines = np.cos(np.pi * np.outer(middles / len(months), np.arange(2, waves + 2)))
        self.basis = np.column_stack([(middles - len(months) / 2) / 120, cosines])
        self.weights = np.zeros((len(months), platforms, cells))
        self.totals = np.zeros((12, platforms, series, cells))
        self.moments = np.zeros((waves + 1, series * cells))
        self.pending, self.monthly = np.zeros((MONTHS_AT_A_TIME, series, cells)), np.zeros((len(months), series))
        self.done = 0

    def add(self, weights: np.ndarray, sums: np.ndarray) -> None:
        """The next month's weights (platform, cell), and its values times those (platform, series, cell)."""
        month, slot = self.done, self.done % MONTHS_AT_A_TIME
        self.weights[month] = weights
        self.totals[self.calendar[month]] += sums
        self.monthly[month] = sums.sum(axis=0, out=self.pending[slot]).sum(axis=1)
        self.done += 1
        if slot + 1 == MONTHS_AT_A_TIME or self.done == len(self.months):
            values, basis = self.pending[: slot + 1].reshape(slot + 1, -1), self.basis[month - slot : self.done]
            linalg.blas.dgemm(1.0, values.T, basis, beta=1.0, c=self.moments.T, overwrite_c=True)

    def solve(self) -> Trends:
        _, _, series, cells = self.totals.shape
        seen = self.weights.any(axis=1)
        years, year = np.unique(self.months.astype("datetime64[Y]"), return_inverse=True)
        covered = np.logical_or.reduceat(seen, year.searchsorted(np.arange(len(years))))
        enough = covered.sum(axis=0) >= max(SHORTEST_RECORD, LEAST_COVER * covered.any(axis=1).sum())
        found, pooled = np.full((4, series, cells), np.nan), None
        levels = np.zeros((len(self.months), series + 1))
        for start in range(0, cells, step := max(1, VALUES_AT_A_TIME // max(series, 32))):
            part = slice(start, start + step)
            sums, own_levels = self._sums(part)
            found[:, :, part][:, :, enough[part]] = _fit(*(one[enough[part]] for one in sums))
            pooled = [one.sum(axis=0, keepdims=True) + (pooled[i] if pooled else 0) for i, one in enumerate(sums)]
            levels += own_levels
        region = Fit(*_fit(*pooled or ()))
        anomalies = self.monthly - levels[:, 1:] + levels[:, :1] * region.slope.T
        weights = self.weights.sum(axis=(1, 2))
        weights[weights < THIN_MONTH * np.median(weights)] = 0
        return Trends(Fit(*found), region, region.mean + ratio(anomalies.T, weights))

    def _sums(self, part: slice) -> tuple[list[np.ndarray], np.ndarray]:
        """The normal equations of these cells once the levels are taken out, and what the levels explain."""
        weights, totals, terms = self.weights[:, :, part], self.totals[..., part], self.basis.shape[1]
        overall = weights.sum(axis=1).T
        gram = (overall @ np.einsum("ti,tj->tij", self.basis, self.basis).reshape(-1, terms**2)).reshape(
            -1, terms, terms
        )
        moments = self.moments.reshape(terms, *self.totals.shape[2:])[:, :, part].transpose(2, 0, 1)
        member = self.calendar == np.arange(12)[:, None]
        sizes = np.tensordot(member, weights, 1)  # (calendar month, platform, cell)
        spread = np.tensordot(member[:, :, None] * self.basis, weights, (1, 0))  # with the term second
        centres = spread / np.maximum(sizes, 1e-30)[:, None]

        def by_cell(values: np.ndarray) -> np.ndarray:
            return values.transpose(3, 1, 0, 2).reshape(len(overall), values.shape[1], -1)

        gram = gram - by_cell(centres) @ by_cell(spread).mT
        moments = moments - by_cell(centres) @ by_cell(totals.swapaxes(1, 2)).mT
        explained = np.concatenate([spread[:, 0, :, None], totals], axis=2) / np.maximum(sizes, 1e-30)[:, :, None]
        levels = np.zeros((len(weights), explained.shape[2]))
        for month in range(12):
            levels[member[month]] = np.tensordot(weights[member[month]], explained[month], ([1, 2], [0, 2]))
        return [gram, moments, overall.sum(axis=1), overall @ self.basis[:, 0], totals.sum(axis=(0, 1)).T], levels


def _fit(gram: np.ndarray, moments: np.ndarray, weight: np.ndarray, time: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The fields of a Fit, from arrays that have the cell first."""
    line = np.where(gram[:, :1, :1] > 1e-9 * weight[:, None, None], gram[:, :1, :1], np.inf)
    slope, overlap = moments[:, :1] / line, gram[:, 1:, :1]
    strengths, waves = np.linalg.eigh(gram[:, 1:, 1:] - overlap @ overlap.mT / line)
    usable = strengths > 1e-8 * weight[:, None]  # gaps can make some waves alike
    explained = (waves.mT @ (moments[:, 1:] - overlap * slope)) ** 2 / np.where(usable, strengths, np.inf)[:, :, None]
    freedom = np.where(usable.sum(axis=1) >= FEWEST_WAVES, usable.sum(axis=1), np.nan)[:, None]
    slope = np.where(np.isfinite(line[:, 0] + freedom), slope[:, 0], np.nan)
    mean = ratio(total - slope * time[:, None], weight[:, None])
    error = np.sqrt(explained.sum(axis=1) / freedom / line[:, 0]) + 0 * slope
    return np.stack(np.broadcast_arrays(mean, slope, error, freedom)).swapaxes(1, 2)
