"""The structured recurrent model and its learners in plain NumPy. Derivatives are by the complex step."""

from itertools import pairwise

import numpy as np

ACTIVATIONS = {
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
}


def jacobian(function, point):
    return np.array([function(point + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(point))]).T


class Chains:
    def __init__(self, order, outputs, dt, hidden=(8,), activation="tanh", input_derivatives=0, measurement=None):
        self.order, self.dt, self.hidden, self.derivatives = order, dt, hidden, input_derivatives
        self.activation = ACTIVATIONS[activation]
        self.count = outputs if measurement is None else 1
        self.C = np.kron(np.eye(outputs), np.eye(1, order)) if measurement is None else np.array(measurement)
        self.states = self.count * order

    def features(self, u):
        """Each input, followed by its backward differences. Before the first sample the input stood still."""
        past = np.vstack([u[:1]] * self.derivatives + [u])
        columns = [np.diff(past, k, axis=0)[-len(u) :] / self.dt**k for k in range(self.derivatives + 1)]
        return np.stack(columns, axis=2).reshape(len(u), -1)

    def f(self, theta, z):
        widths = [len(z), *self.hidden, self.count]
        for layer, (before, after) in enumerate(pairwise(widths)):
            weights, biases, theta = np.split(theta, [after * before, after * (before + 1)])
            z = weights.reshape(after, before) @ z + biases
            z = self.activation(z) if layer < len(self.hidden) else z
        return z

    def step(self, x, u, theta):
        chains = x.reshape(self.count, self.order)
        return (chains + self.dt * np.c_[chains[:, 1:], self.f(theta, np.r_[x, u])]).ravel()

    def run(self, theta, u):
        x, outputs = np.zeros(self.states), []
        for row in self.features(u):
            outputs.append(self.C @ x if self.order else self.f(theta, row))
            x = self.step(x, row, theta) if self.order else x
        return np.array(outputs)


def adam(model, theta, u, y, alpha, beta1=0.9, beta2=0.999, epsilon=1e-8, decay=False):
    """Equation 11 of Wigren, Zhang and Mattsson. Returns the predictions and the last θ."""
    x, sensitivity = np.zeros(model.states), np.zeros((model.states, len(theta)))
    m, v, predictions = 0.0, 0.0, []
    for k, (row, measured) in enumerate(zip(model.features(u), y, strict=True), start=1):
        if model.order:
            predicted, psi = model.C @ x, model.C @ sensitivity
        else:
            predicted, psi = model.f(theta, row), jacobian(lambda t, row=row: model.f(t, row), theta)
        predictions.append(predicted)
        gradient = -psi.T @ (measured - predicted)
        m, v = beta1 * m + (1 - beta1) * gradient, beta2 * v + (1 - beta2) * gradient**2
        size = np.sqrt(v / (1 - beta2**k)) + epsilon
        theta = theta - alpha / (k if decay else 1) * m / (1 - beta1**k) / np.where(size > 0, size, 1)
        if model.order:
            both = jacobian(lambda z, row=row: model.step(z[: model.states], row, z[model.states :]), np.r_[x, theta])
            x, sensitivity = model.step(x, row, theta), both @ np.vstack([sensitivity, np.eye(len(theta))])
    return np.array(predictions), theta


def joint_kalman(model, theta, prior_std, u, y, noise):
    """The textbook extended Kalman filter of [x; θ], with all outputs taken at once."""
    n, joint, predictions = model.states, np.r_[np.zeros(model.states), theta], []
    covariance, H = np.diag(np.r_[np.zeros(n), prior_std**2]), np.c_[model.C, np.zeros((len(model.C), len(theta)))]
    for row, measured in zip(model.features(u), y, strict=True):
        predictions.append(H @ joint)
        gain = covariance @ H.T @ np.linalg.inv(H @ covariance @ H.T + noise**2 * np.eye(len(H)))
        joint, covariance = joint + gain @ (measured - H @ joint), covariance - gain @ H @ covariance

        def advance(z, row=row):
            return np.r_[model.step(z[:n], row, z[n:]), z[n:]]

        F = jacobian(advance, joint)
        joint, covariance = advance(joint), F @ covariance @ F.T
    return np.array(predictions), joint[n:]
