"""A model's response to its inputs alone, of a lower order, with a noise model of its own beside it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetahat.kernels.linear.prediction_error import System, radius


def with_poles(A: np.ndarray, resized: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The same modes and frequencies, with poles of other sizes."""
    poles, modes = np.linalg.eig(A)
    sizes = np.abs(poles) + 1e-100
    if (resized(sizes) == sizes).all():
        return A
    return np.asarray((modes * (poles * resized(sizes) / sizes) @ np.linalg.pinv(modes)).real)


def _balanced(system: System, order: int, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and C, balanced over the record's length and truncated. Modes that grow are mirrored first."""
    A, B, _, C, _ = system.parts
    if radius(A) > 1:
        A = with_poles(A, lambda sizes: np.minimum(sizes, 1 / sizes))
    reach, sight, power = B[:, :-1] @ B[:, :-1].T, C.T @ C, A * (1 - 8 / max(length, 16))
    for _ in range(length.bit_length()):
        reach, sight, power = reach + power @ reach @ power.T, sight + power.T @ sight @ power, power @ power
    left, right = (
        np.linalg.cholesky(each + 1e-12 * (np.trace(each) + 1e-30) * np.eye(len(A))) for each in (sight, reach)
    )
    U, values, V = np.linalg.svd(left.T @ right)
    to_state, from_state = (U.T @ left.T / values[:, None])[:order], (right @ V.T)[:, :order]
    size = np.abs(C @ from_state).max() or 1.0
    return to_state @ A @ from_state, size * to_state @ B, C @ from_state / size


def with_noise(
    system: System, A: np.ndarray, B: np.ndarray, C: np.ndarray, poles: np.ndarray, gains: np.ndarray
) -> System:
    """This plant in Box and Jenkins' form. The noise's states take turns among the outputs."""
    order, p = len(A), len(C)
    n = order + len(poles)
    new = System(np.zeros((n + p, n + B.shape[1] + p)), n, system.lags, system.direct, order, False, system.curves)
    whole_A, whole_B, K, whole_C, D = new.parts
    whole_A[:order, :order], whole_B[:order], whole_C[:, :order], D[:] = A, B, C, system.parts[4]
    whole_A[order:, order:], whole_C[:, order:] = np.diag(poles), np.tile(np.eye(p), len(poles) // p)
    K[order:] = whole_C[:, order:].T * gains[:, None]
    return new


def without_noise(system: System) -> System:
    plain = replace(system, matrix=system.matrix.copy(), shared=False)
    plain.parts[2][:] = 0.0
    plain.parts[3][:, plain.split :] = 0.0
    return plain


def separated(system: System, order: int, noise_order: int, length: int) -> System:
    """With this many states for the plant, and for each output's noise."""
    poles = np.repeat([0.9, 0.3][:noise_order], len(system.matrix) - system.order)
    return with_noise(system, *_balanced(system, order, length), poles, 0.5 * poles**2)
