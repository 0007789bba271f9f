"""Our recursions as a good JAX user would write them: one jitted `lax.scan`, in float64, with autodiff."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


def _network(theta: jax.Array, z: jax.Array, units: int) -> jax.Array:
    first = units * len(z)
    hidden = jnp.tanh(theta[:first].reshape(units, len(z)) @ z + theta[first : first + units])
    return theta[first + units : first + 2 * units] @ hidden + theta[first + 2 * units]


def adam(theta: np.ndarray, order: int, units: int, dt: float, alpha: float) -> Callable[..., jax.Array]:
    """Equation 11 of Wigren, Zhang and Mattsson. The function maps (u, y) to the predictions."""

    def step(carry: tuple, sample: tuple) -> tuple:
        theta, x, sensitivity, m, v, beta1_power, beta2_power = carry
        u, y = sample
        gradient = -sensitivity[0] * (y - x[0])
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        beta1_power, beta2_power = 0.9 * beta1_power, 0.999 * beta2_power
        theta = theta - alpha * (m / (1 - beta1_power)) / (jnp.sqrt(v / (1 - beta2_power)) + 1e-8)
        f, (by_theta, by_z) = jax.value_and_grad(_network, (0, 1))(theta, jnp.append(x, u), units)
        sensitivity += dt * jnp.vstack([sensitivity[1:], by_z[:order] @ sensitivity + by_theta])
        return (theta, x + dt * jnp.append(x[1:], f), sensitivity, m, v, beta1_power, beta2_power), x[0]

    zeros = jnp.zeros(len(theta))
    start = (jnp.array(theta), jnp.zeros(order), jnp.zeros((order, len(theta))), zeros, zeros, 1.0, 1.0)
    return jax.jit(lambda u, y: jax.lax.scan(step, start, (u, y))[1])


def kalman(theta: np.ndarray, units: int, dt: float, noise: float) -> Callable[..., jax.Array]:
    """The joint extended Kalman filter of a first-order chain, at O(d²) a sample, with no process noise."""
    prior = np.r_[0.0, np.full(2 * units + units, 0.2), np.full(units, 0.3), 1.0] ** 2

    def step(carry: tuple, sample: tuple) -> tuple:
        joint, covariance = carry
        u, y = sample
        prediction, spread = joint[0], covariance[0] / jnp.sqrt(covariance[0, 0] + noise**2)
        joint += spread * (y - prediction) / jnp.sqrt(covariance[0, 0] + noise**2)
        covariance -= jnp.outer(spread, spread)
        x, row = jax.value_and_grad(lambda z: z[0] + dt * _network(z[1:], jnp.array([z[0], u]), units))(joint)
        moved = covariance @ row
        moved = moved.at[0].set(moved @ row)
        return (joint.at[0].set(x), covariance.at[0].set(moved).at[:, 0].set(moved)), prediction

    start = (jnp.append(0.0, theta), jnp.diag(prior))
    return jax.jit(lambda u, y: jax.lax.scan(step, start, (u, y))[1])
