"""What the whitened rows of a fit show beyond its own terms: another delay, feedback, and a wrong structure."""

from typing import NamedTuple

import numpy as np

from thetahat.kernels.models.batch import products as products_of
from thetahat.kernels.refit.gauss_newton import inverse
from thetahat.kernels.refit.likelihood import STRETCHES, Chunk
from thetahat.kernels.refit.sums import past_products
from thetahat.kernels.rows import STEP
from thetahat.kernels.state.corrections import SPANS

# A test passes by chance about once in exp(this) times, or less.
_RARITY = 6.0
_FEWEST_STRETCHES = 8
INPUT_TERMS = 3 * SPANS  # by which `unexplained` lets an input foretell the errors


def penalty(terms: float) -> float:
    """What so many terms must save of the cost: Laurent and Massart's bound on the tail of χ²."""
    return terms + 2 * (terms * _RARITY) ** 0.5 + 2 * _RARITY if terms else 0.0


def _carried(columns: np.ndarray, measured: np.ndarray) -> np.ndarray:
    return columns[np.maximum.accumulate(np.arange(len(columns)) * measured)]


def best_shift(
    chunks: list[Chunk], free: list[int], delays: list[int], outputs: list[int], least: int, most: int, step: float
) -> tuple[int, float]:
    """By how many samples more these delays would explain these outputs best, and the cost that this would save.

    To first order, a shift by L changes the prediction by the sum of its last L derivatives by the delay.
    """
    reach, count = max(most, -least), len(free)
    cross, own, gram = np.zeros((2 * reach, count + 1)), np.zeros(reach + 1), np.zeros((count + 1, count + 1))
    for chunk in chunks:
        size = 1 << (len(chunk.white) + reach).bit_length()
        for j in range(chunk.white.shape[1]):
            columns = chunk.white[:, j, [*free, -1]]
            gram += np.einsum("ka,kb->ab", columns, columns)
            if j in outputs:
                slope = np.fft.rfft(_carried(chunk.white[:, j, delays].sum(axis=1) * step, chunk.measured[:, j]), size)
                both = np.fft.irfft(np.fft.rfft(columns, size, axis=0) * slope.conj()[:, None], size, axis=0)
                cross += both[np.arange(-reach, reach)]
                own += np.fft.irfft(slope * slope.conj(), size)[: reach + 1] * chunk.measured[:, j].mean()
    shifts = np.array([shift for shift in range(least, most + 1) if shift])
    summed = np.concatenate([np.zeros((1, count + 1)), np.cumsum(cross, axis=0)])
    with_shift, norms = (
        summed[shifts + reach] - summed[reach],
        np.cumsum(2 * np.cumsum(own) - own[0])[np.abs(shifts) - 1],
    )
    explained = with_shift[:, :count] @ inverse(gram[:count, :count])
    left = norms - np.einsum("li,li->l", explained, with_shift[:, :count])
    savings = (with_shift[:, -1] - explained @ gram[:count, -1]) ** 2 / (np.maximum(left, 1e-4 * norms) + 1e-200)
    return int(shifts[savings.argmax()]), float(savings.max())


def _left(products: np.ndarray, columns: np.ndarray) -> float:
    """What these columns leave of the first one's sum of squares."""
    along = products[columns, 0]
    return (
        max(products[0, 0] - along @ inverse(products[np.ix_(columns, columns)]) @ along, 1e-12 * products[0, 0])
        + 1e-200
    )


def _errors(chunk: Chunk) -> np.ndarray:
    return np.where(chunk.measured, chunk.white[..., -1], np.nan)


def _earlier(signal: np.ndarray, samples: int) -> np.ndarray:
    """So that a mean of the past reaches this many samples further."""
    return np.concatenate([signal[samples:], np.full((samples, *signal.shape[1:]), np.nan)])


class Echo(NamedTuple):
    """How an input answers the noise in the outputs."""

    saving: float  # in the cost of predicting the input
    terms: int
    share: float  # of the input's variance


def echo(pieces: list[tuple[np.ndarray, np.ndarray]], ahead: int) -> Echo:
    """Each piece is an input and the innovations. Those up to `ahead` − 1 samples later do not depend on its value."""
    sums = [past_products(np.column_stack([u - u.mean(), _earlier(errors, ahead)])) for u, errors in pieces]
    products, count = np.sum([each[0] for each, _ in sums], axis=0), sum(each for _, each in sums)
    everything = np.arange(1, len(products))
    own, of_errors = everything[:SPANS], everything[SPANS:]
    saving = count * np.log(_left(products, own) / _left(products, everything))
    return Echo(saving, len(of_errors), 1 - _left(products, of_errors) / (products[0, 0] + 1e-200))


def echo_in(chunks: list[Chunk], column: int, ahead: int) -> Echo:
    return echo([(chunk.rows[:, column], _errors(chunk)) for chunk in chunks], ahead)


def unexplained(chunks: list[Chunk], column: int, j: int, behind: int) -> tuple[float, float]:
    """The share of output j's innovations that an input's past and its powers still foretell, and their count.

    Only what one stretch foretells of another counts, which chance and lone accidents do not. The input's last so many
    samples before each row are not its past yet.
    """
    stretches: list[np.ndarray] = []
    count = 0.0
    for chunk in chunks:
        u = chunk.rows[:, column] - chunk.rows[:, column].mean()
        u = np.concatenate([np.zeros(behind), u / (u.std() + 1e-200)])[: len(u)]
        sums = past_products(np.column_stack([_errors(chunk)[:, j], u, u * u - 1, u * u * u]), STRETCHES)
        stretches, count = [*stretches, *sums[0]], count + sums[1]
    products, own, rest = np.sum(stretches, axis=0), slice(1, 1 + SPANS), [0, *range(1 + SPANS, 1 + 4 * SPANS)]
    # What the innovations' own past foretells is taken out of them, and out of the input.
    apart = np.eye(len(products))[rest]
    apart[:, own] = -products[rest, own] @ inverse(products[own, own])
    left, pulls = apart @ products @ apart.T, (np.array(stretches) @ apart[0]) @ apart[1:].T
    agreement = pulls @ inverse(left[1:, 1:]) @ pulls.T
    saving = (agreement.sum() - agreement.trace()) * len(pulls) / (len(pulls) - 1)
    return float(np.clip(saving / (left[0, 0] + 1e-200), 0.0, 1 - 1e-12)), max(count, 1)


def last_rows_differ(chunks: list[Chunk], free: list[int], count: int) -> float:
    """The cost that another θ for so many last rows would save, to first order.

    Where as many earlier rows usually save more than chance would, it counts for that much less.
    """
    white = np.concatenate([chunk.white[..., [*free, -1]] for chunk in chunks])
    count, whole = min(count, len(white)), np.einsum("kja,kjb->ab", white, white)
    stretches = white[len(white) % count :].reshape(-1, count, *white.shape[1:])
    sums = np.einsum("skja,skjb->sab", stretches, stretches)
    own, pulls = sums[:, :-1, :-1], sums[:, -1, :-1]
    spread = own - (1 - 1e-6) * own @ inverse(whole[:-1, :-1]) @ own
    savings = np.einsum("sa,sab,sb->s", pulls, inverse(spread), pulls)
    usual = np.median(savings[:-1]) / len(free) if len(savings) > _FEWEST_STRETCHES else 1.0
    return float(savings[-1] / max(usual, 1.0))


def trend(chunks: list[Chunk], free: list[int]) -> float:
    """The most that is saved where one parameter moves steadily with time, to first order."""
    times = np.cumsum(np.abs(np.concatenate([chunk.rows[:, STEP] for chunk in chunks])))
    white = np.concatenate([chunk.white[..., [*free, -1]] for chunk in chunks])
    moving = white[..., :-1] * np.interp(times, times[[0, -1]], [-1, 1])[:, None, None]
    whole, both = np.einsum("kja,kjb->ab", white, white), np.einsum("kja,kjb->ab", moving, white)
    explained = both[:, :-1] @ inverse(whole[:-1, :-1])
    left = np.einsum("kja,kja->a", moving, moving) - np.einsum("ik,ik->i", explained, both[:, :-1])
    return float(np.max((both[:, -1] - explained @ whole[:-1, -1]) ** 2 / (np.abs(left) + 1e-200), initial=0.0))


def bend(chunks: list[Chunk], columns: list[int], j: int, behind: int) -> tuple[float, float]:
    """The share of output j's errors that powers of the inputs explain, and that by chance.

    A noise model hides it on smooth inputs.
    """
    u, errors, measured = (
        np.concatenate(each)
        for each in zip(
            *(
                (np.roll(chunk.rows[:, columns], behind, axis=0), chunk.errors[:, j], chunk.measured[:, j])
                for chunk in chunks
            ),
            strict=True,
        )
    )
    u = (u - u.mean(axis=0)) / (u.std(axis=0) + 1e-200)
    rows = np.column_stack([errors, u, u * u, u * u * u])[measured]
    rows -= rows.mean(axis=0)
    sums = products_of(rows)
    # Bartlett: two unrelated signals correlate by chance as far as their spectra overlap.
    power = np.abs(np.fft.rfft(rows[:, :2], axis=0)) ** 2
    overlap = power[:, 0] @ power[:, 1] / (2 * power.sum(axis=0).prod() + 1e-200)
    share = 1 - _left(sums, np.arange(1, len(sums))) / (sums[0, 0] + 1e-200)
    return share, float(-np.expm1(-overlap * penalty(len(sums) - 1)))
