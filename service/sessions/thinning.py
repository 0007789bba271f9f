"""Thinning with age, so that a series grows with the logarithm of its length."""


def survives(number: int, newest: int, per_octave: int) -> bool:
    """Keeps the newest 2·per_octave items, then every second for as long again, then every fourth, and so on.

    Item 0 is always kept, and an item that is dropped would never be wanted later.
    """
    octave = max(0, ((newest - number) // per_octave).bit_length() - 1)
    return number % (1 << octave) == 0
