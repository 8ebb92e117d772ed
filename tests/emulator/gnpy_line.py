"""A line of equal spans in GNPy, with the fibre and the amplifier of its own examples."""

from pathlib import Path

import gnpy
from gnpy.core.info import create_input_spectral_information
from gnpy.tools.json_io import load_equipment, network_from_json


def propagate(spans, span_km, dbm, gigabaud, grid_ghz):
    """The middle channel's OSNR, alone and with nonlinearity, in dB over its own bandwidth."""
    equipment = load_equipment(Path(gnpy.__file__).with_name("example-data") / "eqpt_config.json")
    amplifier = equipment["Edfa"]["std_fixed_gain"]
    amplifier.gain_min, amplifier.gain_flatmax, amplifier.p_max = 0, 40, 40  # so that it adds no attenuator
    params = {"length": span_km, "length_units": "km", "loss_coef": 0.2, "con_in": 0.5, "con_out": 0.5}
    gain = {"gain_target": 0.2 * span_km + 1, "tilt_target": 0, "out_voa": 0, "in_voa": 0}
    elements = [
        {"uid": "fibre", "type": "Fiber", "type_variety": "SSMF", "params": params},
        {"uid": "amplifier", "type": "Edfa", "type_variety": "std_fixed_gain", "operational": gain},
    ]
    fibre, amplifier = network_from_json({"elements": elements, "connections": []}, equipment).nodes
    fibre.ref_pch_in_dbm = dbm
    channels = create_input_spectral_information(
        191.35e12, 196.05e12, 0.15, gigabaud * 1e9, grid_ghz * 1e9, tx_osnr=100, tx_power=1e-3 * 10 ** (dbm / 10)
    )
    for _ in range(spans):
        channels = amplifier(fibre(channels))
    middle = channels.number_of_channels // 2
    return channels.snr_lin_db[middle], channels.gsnr_db[middle]
