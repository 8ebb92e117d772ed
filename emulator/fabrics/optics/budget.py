"""A coherent link's budget: amplifier noise, nonlinear interference and dispersion, against what a mode needs.

Spans are equal, and each amplifier makes up its span's loss. The band is taken to be full, so a link that closes
still does when more wavelengths are lit. Ratios are in 0.1 nm.
"""

from dataclasses import dataclass
from math import asinh, ceil, exp, floor, log, log10, pi

from stepwire.emulator.fabrics.optics.parts import LIGHT_KM_S, Fibre, Mode

_REFERENCE_HZ = 12.5e9  # 0.1 nm
_NOISE_FLOOR_DBM = -58  # a photon's energy at 1550 nm, times that bandwidth
_WAVELENGTH_NM = 1550
_USUAL_DBM = 1.0
_AT_GIGABAUD = 60.14  # other modes are launched at the same spectral density


@dataclass(frozen=True, kw_only=True)
class LineSystem:
    distance_km: float
    longest_span_km: float
    fibre: Fibre
    band_ghz: float
    connectors_db: float  # of each span, half at each end
    noise_figure_db: float
    margin_db: float
    launch_dbm: float | None

    @property
    def spans(self) -> int:
        return max(ceil(self.distance_km / self.longest_span_km - 1e-9), 1)

    @property
    def span_km(self) -> float:
        return self.distance_km / self.spans

    @property
    def span_loss_db(self) -> float:
        return self.span_km * self.fibre.loss_db_per_km + self.connectors_db

    @property
    def delay_s(self) -> float:
        return self.distance_km * self.fibre.group_index / LIGHT_KM_S

    def channels(self, mode: Mode) -> int:
        return floor(self.band_ghz / mode.grid_ghz)


@dataclass(frozen=True, kw_only=True)
class LinkBudget:
    mode: Mode
    launch_dbm: float
    osnr_db: float  # from the amplifiers alone
    gsnr_db: float  # with nonlinear interference
    spare_db: float  # beyond what the mode needs, and the margin
    dispersion_ps_per_nm: float

    @property
    def needed_osnr_db(self) -> float:
        return self.mode.needed_osnr_db(self.dispersion_ps_per_nm)

    @property
    def faults(self) -> list[str]:
        """The reasons why the link does not close, if any."""
        limit = self.mode.dispersion_limit_ps_per_nm
        faults = []
        if self.spare_db < 0:
            faults.append(f"its OSNR is {-self.spare_db:.2f} dB short")
        if limit and self.dispersion_ps_per_nm > limit:
            faults.append(f"{self.dispersion_ps_per_nm:,.0f} ps/nm of dispersion is over its limit of {limit:,.0f}")
        return faults


def _interference(line: LineSystem, mode: Mode, launch_dbm: float) -> float:
    """One span's nonlinear noise ÷ signal, for the middle channel.

    The closed form of the Gaussian-noise model: Poggiolini, J. Lightwave Technol. 30(24), 2012, equation 15.
    """
    fibre = line.fibre
    baud = mode.gigabaud * 1e9
    power_w = 1e-3 * 10 ** ((launch_dbm - line.connectors_db / 2) / 10)
    asymptotic_km = 10 / (log(10) * fibre.loss_db_per_km)
    effective_km = asymptotic_km * (1 - exp(-line.span_km / asymptotic_km))
    beta2_s2_km = fibre.dispersion_ps_per_nm_km * 1e-12 * _WAVELENGTH_NM**2 / (2 * pi * LIGHT_KM_S * 1e12)
    walk_off = beta2_s2_km * asymptotic_km
    spread = asinh(pi**2 / 2 * walk_off * baud**2 * line.channels(mode) ** (2 * mode.gigabaud / mode.grid_ghz))
    density = (
        8 / 27 * (fibre.nonlinearity_per_w_km * effective_km) ** 2 * (power_w / baud) ** 3 * spread / (pi * walk_off)
    )
    return float(density * _REFERENCE_HZ / power_w)


def budget(line: LineSystem, mode: Mode) -> LinkBudget:
    usual_dbm = _USUAL_DBM + 10 * log10(mode.gigabaud / _AT_GIGABAUD)
    launch_dbm = usual_dbm if line.launch_dbm is None else line.launch_dbm
    osnr_db = launch_dbm - line.span_loss_db - line.noise_figure_db - _NOISE_FLOOR_DBM - 10 * log10(line.spans)
    # The spans' interference adds as noise does.
    penalty_db = 10 * log10(1 + line.spans * _interference(line, mode, launch_dbm) * 10 ** (osnr_db / 10))
    gsnr_db = osnr_db - penalty_db
    dispersion = line.distance_km * line.fibre.dispersion_ps_per_nm_km
    return LinkBudget(
        mode=mode,
        launch_dbm=launch_dbm,
        osnr_db=osnr_db,
        gsnr_db=gsnr_db,
        spare_db=gsnr_db - mode.needed_osnr_db(dispersion) - line.margin_db,
        dispersion_ps_per_nm=dispersion,
    )
