"""The built-in circuit policies."""

from stepwire.emulator.circuits.policies.bma import bma
from stepwire.emulator.circuits.policies.photonic_rails import on_demand, provisioned
from stepwire.emulator.circuits.policies.r_bma import r_bma
from stepwire.emulator.circuits.policies.rotor_net import rotor
from stepwire.emulator.circuits.policies.stable import stable
from stepwire.emulator.circuits.policies.static import static
from stepwire.emulator.circuits.policy import Policy

POLICIES: dict[str, Policy] = {
    "static": static,
    "on-demand": on_demand,
    "provisioned": provisioned,
    "rotor": rotor,
    "bma": bma,
    "r-bma": r_bma,
    "stable": stable,
}
NEED_A_PACKET_NETWORK = "bma", "r-bma"
CHOOSE_BETWEEN_NETWORKS = (*NEED_A_PACKET_NETWORK, "stable")  # as the traffic comes, where there is a packet network
