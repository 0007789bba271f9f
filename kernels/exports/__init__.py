"""A learned model in the forms that other tools take: linear models, C, an FMU, a MAT-file."""
