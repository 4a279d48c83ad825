"""The error for a field that a step adds and a record already has."""

from ...infra.errors import InputError


def taken_field(step: str, name: str, uri: str, advice: str) -> InputError:
    return InputError(
        f"{step} adds the field {name!r}, but records of {uri} already have it, and it is never "
        f"overwritten. {advice or f'Rename it in the source, or set {step} not to add it.'}"
    )
