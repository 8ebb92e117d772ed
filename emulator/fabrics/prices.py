"""The price and the power of each kind of part. docs/design.md gives each figure's source."""

from typing import Annotated

from pydantic import Field

from stepwire.results.network import Bill
from stepwire.settings import Rate, Settings

Amount = Annotated[float, Field(ge=0)]


class PriceSettings(Settings):
    """The 400 Gb/s figures in "Photonic Rails in ML Datacenters" (Ding et al., arXiv 2507.08119)."""

    switch_port_usd: Amount = 583
    switch_port_watts: Amount = 39.4
    transceiver_usd: Amount = 879
    transceiver_watts: Amount = 10
    circuit_port_usd: Amount = 520
    circuit_port_watts: Amount = 0.39
    switch_ports_per_gpu: Amount = 1  # in the electrical fabric: 1 for one tier, 3 for two and 5 for three

    # Both are counted as that paper does: without NICs, and whatever the rate. Each NIC and each packet switch port
    # has a transceiver, and a circuit port has none.

    def optical_rails(self, gpus: int, circuit_ports_per_gpu: int, hybrid: bool) -> Bill:
        packet_ports = gpus if hybrid else 0
        return self._bill(packet_ports, gpus + 2 * packet_ports, gpus * circuit_ports_per_gpu)

    def electrical_rails(self, gpus: int) -> Bill:
        return self._bill(gpus * self.switch_ports_per_gpu, gpus * (1 + self.switch_ports_per_gpu), 0)

    def _bill(self, switch_ports: float, transceivers: float, circuit_ports: float) -> Bill:
        parts = (
            (switch_ports, self.switch_port_usd, self.switch_port_watts),
            (transceivers, self.transceiver_usd, self.transceiver_watts),
            (circuit_ports, self.circuit_port_usd, self.circuit_port_watts),
        )
        return {
            "switch_ports": switch_ports,
            "transceivers": transceivers,
            "circuit_ports": circuit_ports,
            "cost_usd": sum(number * usd for number, usd, _ in parts),
            "power_w": sum(number * watts for number, _, watts in parts),
        }


class FabricPrices(PriceSettings):
    rate: Rate = 400e9  # of the ports, NICs and transceivers that the prices are for; others are priced in proportion
    nic_usd: Amount = 1499
    nic_watts: Amount = 24.9
    coherent_transceiver_usd: Amount = 4000
    coherent_transceiver_watts: Amount = 19
    amplifier_usd: Amount = 12_000
    amplifier_watts: Amount = 50
