"""What results say about a fabric and its transport."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict


class Part(TypedDict):
    count: int
    cost_usd: float
    power_w: float


class Bill(TypedDict):
    switch_ports: float
    transceivers: float
    circuit_ports: float
    cost_usd: float
    power_w: float


class Hardware(TypedDict):
    cost_usd: float
    power_w: float
    nics: int
    switch_ports: int
    transceivers: int
    circuit_ports: int
    coherent_transceivers: int
    amplifiers: int
    switches: int
    largest_switch_ports: int
    circuit_switches: int
    wavelengths: int
    parts: dict[str, Part]
    assumptions: dict[str, float | str]
    # With circuits: those, and the electrical rails that they replace.
    optical: NotRequired[Bill]
    electrical: NotRequired[Bill]


class OpticalMode(TypedDict):
    transceiver: str
    wavelength_bps: float
    most_wavelengths: int
    launch_dbm: float
    osnr_db: float
    gsnr_db: float
    required_osnr_db: float
    spare_db: float
    dispersion_ps_per_nm: float
    closes: bool
    faults: list[str]


class OpticalLink(TypedDict):
    sites: list[int]
    distance_km: float
    delay_s: float
    rate_bps: float
    wavelengths: int
    fibre_pairs: int
    band: str
    reach: Literal["near", "far"]
    spans: int
    span_km: float
    span_loss_db: float
    margin_db: float
    budget: OpticalMode | None  # of the mode in use, unless the rate was given
    modes: list[OpticalMode]


class Headroom(TypedDict):
    link: list[str]
    round_trip_s: float
    needed_headroom_bytes: int
    headroom_bytes: int
    lossless_buffer_bytes: int
    full_rate_buffer_bytes: int
    buffer_bytes: int | None


class TransportFacts(TypedDict, total=False):
    congestion_control: str
    rto_min_s: float
    # TCP has none of these.
    kind: str
    pfc: bool
    routing: str
    recovery: str
    may_drop: bool
    tick_s: float
