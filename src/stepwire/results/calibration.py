"""The result of `calibrate`."""

from typing import Literal

from typing_extensions import TypedDict

Profile = dict[str, str | float]  # as `fabric.gpu` takes it
ErrorName = Literal["error_before", "fitted_error", "left_out_error"]
Change = TypedDict("Change", {"from": str | float, "to": str | float})


class CalibrationPoint(TypedDict):
    place: str
    name: str
    measured_s: float
    error_before: float
    fitted_error: float
    left_out_error: float | None


class ErrorSizes(TypedDict):
    median: float
    worst: float


class CalibrationSummary(TypedDict):
    error_before: ErrorSizes | None
    fitted_error: ErrorSizes | None
    left_out_error: ErrorSizes | None
    changed: dict[str, Change]
    profile: Profile
    points: list[CalibrationPoint]
    notes: list[str]
