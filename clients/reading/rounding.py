"""Rounding to significant digits, so that a step or a rate does not carry its clock's jitter."""


def significant(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")
