"""Fibres and transceivers. docs/sites.md gives each figure's source, and says which are assumptions."""

from typing import Annotated, Any

from pydantic import Field

from stepwire.settings import Decibels, Rate, Settings, suggest

LIGHT_KM_S = 299_792.458
BAND_GHZ = {"C": 4800, "C+L": 9600}
PAIRS_PER_RACK = {"standard": 4, "multi-rail": 128}


class Fibre(Settings):
    """A fibre's properties. The defaults are those of standard single-mode fibre."""

    group_index: float = Field(default=1.468, ge=1, le=4)
    loss_db_per_km: float = Field(default=0.2, ge=0.01, le=10)
    dispersion_ps_per_nm_km: float = Field(default=16.7, ge=0.1, le=1000)
    nonlinearity_per_w_km: float = Field(default=1.27, ge=0, le=1000)


class Mode(Settings):
    """A transceiver in one of its modes."""

    name: str = "custom"
    rate: Rate
    gigabaud: float = Field(gt=0, le=1000)
    grid_ghz: float = Field(ge=1, le=4800)
    osnr: Decibels  # needed, in 0.1 nm
    dispersion_limit_ps_per_nm: Annotated[float, Field(gt=0)] | None = None
    dispersion_penalty: Decibels = 0.0  # more OSNR that it needs at that limit
    penalty_from_ps_per_nm: float = Field(default=0, ge=0)  # the penalty rises in a straight line from here

    def needed_osnr_db(self, dispersion_ps_per_nm: float) -> float:
        limit = self.dispersion_limit_ps_per_nm
        start = self.penalty_from_ps_per_nm
        if limit is None or limit <= start or dispersion_ps_per_nm <= start:
            return self.osnr
        return self.osnr + self.dispersion_penalty * min((dispersion_ps_per_nm - start) / (limit - start), 1)


def _mode(name: str, gbps: int, gigabaud: float, grid_ghz: float, osnr_db: float, *dispersion: float | str) -> Mode:
    values = name, f"{gbps} Gb/s", gigabaud, grid_ghz, f"{osnr_db} dB", *dispersion
    return Mode.model_validate(dict(zip(Mode.model_fields, values, strict=False)))


FIBRES = {
    "standard": Fibre(),
    "hollow-core": Fibre(group_index=1.003, dispersion_ps_per_nm_km=3, nonlinearity_per_w_km=5e-4),
}
# Fastest first, and among equals the simplest.
MODES = {
    mode.name: mode
    for mode in (
        _mode("800ZR", 800, 118.2, 150, 27, 2400),
        _mode("800ZR+", 800, 135, 150, 24.5),
        _mode("400ZR", 400, 59.84, 75, 26, 2400),
        _mode("400ZR+", 400, 60.14, 75, 24, 20_000, "0.5 dB"),
        _mode("OpenROADM-400G", 400, 63.1, 87.5, 24, 12_000, "0.5 dB", 4000),
        _mode("OpenROADM-300G", 300, 63.1, 87.5, 21, 18_000, "0.5 dB", 4000),
        _mode("OpenROADM-200G", 200, 63.1, 87.5, 17, 24_000, "0.5 dB", 4000),
    )
}


def preset(presets: dict[str, Any], what: str, given: Any) -> Any:
    """The preset with this name, ignoring spacing and case. A value that is not a name is returned unchanged."""
    if not isinstance(given, str):
        return given
    for name, part in presets.items():
        if name.lower() == given.lower().strip().replace(" ", "-").replace("fiber", "fibre"):
            return part
    raise ValueError(f'"{given}" is not a known {what}; {suggest(given, presets)}')
