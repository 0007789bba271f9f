"""The likelihood of a random walk that is read with noise, from the whole record's covariance matrix."""

import numpy as np


def most_likely_walk(readings, noise_variance, candidates):
    """The variance of a step, among the candidates. Differences leave the unknown start out."""
    steps = np.diff(readings)
    coupling = noise_variance * (2 * np.eye(len(steps)) - np.eye(len(steps), k=1) - np.eye(len(steps), k=-1))
    variances, directions = np.linalg.eigh(coupling)
    totals = variances + np.asarray(candidates)[:, None]
    return candidates[np.argmin((np.log(totals) + (steps @ directions) ** 2 / totals).sum(axis=1))]
