"""What every export says of its model, in words."""

from thetahat.kernels.reports import Export


def warning(export: Export) -> str | None:
    if export.status == "trusted":
        return None
    return f"This model is NOT TRUSTED. Its status is `{export.status}`: {export.reason}."


def about(export: Export) -> list[str]:
    spec = export.spec
    return [
        f"{', '.join(spec.outputs)} from {', '.join(spec.model_inputs) or 'its own past'}, as thetahat "
        f"{export.version} learned it from {export.samples:,} samples, with the model `{spec.model.kind}`.",
        warning(export) or f"It is trusted: {export.reason}.",
    ]


def unit_of(export: Export, signal: str) -> str | None:
    return export.spec.units.get(signal)


def signal_note(export: Export, name: str) -> str:
    if name not in export.ranges:
        return f"{name}: never seen"
    low, high = export.ranges[name]
    return f"{name}: learned from {low:.6g} to {high:.6g} {unit_of(export, name) or ''}".rstrip()


def parameter_note(export: Export, name: str) -> str:
    parameter = export.parameters[name]
    std = "" if parameter.std is None else f" +/- {parameter.std:.2g}"
    return f"{name} = {parameter.value:.6g}{std} {parameter.unit or ''}".rstrip() + f", {parameter.status}"
