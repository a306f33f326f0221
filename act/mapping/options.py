"""The options of `act predict` that complete or replace the recorded camera pose."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, validators

from act.errors import InputError

MIN_HEIGHT = 2  # in metres. A lower camera does not look down on a vehicle.


@Parameter(name="*", group="Map")
@dataclass(frozen=True, kw_only=True)
class MapOptions:
    """Values that apply to every frame, and take precedence over the telemetry.

    Attributes:
        position: The latitude and the longitude of a fixed camera, in degrees.
        height: The camera's height above the ground, in metres.
        takeoff_height: The take-off point's height above the ground, in metres (default: 0).
        ground_altitude: The ground's altitude in metres, in the datum of the telemetry.
        pitch: The camera's pitch in degrees: -90 is straight down, and 0 is level.
        yaw: The camera's direction in degrees, clockwise from true north.
        fov: The diagonal field of view of the IR images, or of the only camera's, in degrees.
    """

    position: tuple[float, float] | None = None
    height: Annotated[float | None, Parameter(validator=validators.Number(gte=MIN_HEIGHT))] = None
    takeoff_height: float | None = None
    ground_altitude: float | None = None
    pitch: Annotated[float | None, Parameter(validator=validators.Number(gte=-90, lte=0))] = None
    yaw: float | None = None
    fov: Annotated[float | None, Parameter(validator=validators.Number(gt=0, lt=180))] = None

    def __post_init__(self) -> None:
        if self.position and not (abs(self.position[0]) <= 90 and abs(self.position[1]) <= 180):
            raise InputError(
                f"--position {self.position[0]} {self.position[1]} is out of range: give a "
                "latitude within ±90, and then a longitude within ±180"
            )
        if [self.height, self.takeoff_height, self.ground_altitude].count(None) < 2:
            raise InputError(
                "--height, --takeoff-height and --ground-altitude are mutually exclusive: give one"
            )
