"""Builds a running network: Mininet's nodes, their devices and addresses, and static routes."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic, sleep

from stepwire.emulator.graph.addressing import GATEWAY, MAC, port_address, port_names, route_commands
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.frames import ETHERNET_BYTES, HEADER_BYTES
from stepwire.emulator.host.system import execute, inside_network, set_network_sysctls
from stepwire.emulator.links.backend import Port
from stepwire.emulator.network import mininet_nodes
from stepwire.emulator.network.network import START_S, Network, port_flags
from stepwire.emulator.network.roce_network import RoceNetwork
from stepwire.emulator.transports.roce import RoceStack
from stepwire.emulator.transports.transport import HostStack
from stepwire.errors import RunError
from stepwire.progress import counted

_RUNNING = 0x40
_SYSCTLS = {
    "ipv4/ip_forward": "1",
    "ipv4/ip_default_ttl": "255",
    "ipv4/conf/all/rp_filter": "0",
    "ipv4/conf/default/rp_filter": "0",
    "ipv4/icmp_ratemask": "0",  # answer every probe
}


def _await_running(ports: list[Port], fabric: Fabric) -> None:
    """Wait until every port is running. A port drops frames until a low-priority kernel thread has started its queue.

    A connection whose handshake was lost can begin with a window of one frame, whatever its route says.
    """
    for hop, port in enumerate(ports):
        deadline_s = monotonic() + START_S
        while not port_flags(port) & _RUNNING:
            if monotonic() > deadline_s:
                raise RunError(f"the link {fabric.hop_name(hop)} did not come up within {START_S} s")
            sleep(0.01)


def _port_commands(port: Port, queue_frames: int, frame_bytes: int) -> list[str]:
    mtu = frame_bytes + HEADER_BYTES - ETHERNET_BYTES
    return [
        # One segment a buffer, so that loss, limits and pacing apply to single frames.
        f"link set dev {port.name} address {MAC} mtu {mtu} gso_max_segs 1 txqueuelen {queue_frames} up",
        f"address add {port.address}/32 dev {port.name}",
        f"neighbour add {GATEWAY} lladdr {MAC} dev {port.name} nud permanent",
    ]


def _configure_node(host_stack: HostStack) -> None:
    set_network_sysctls(_SYSCTLS)
    host_stack.configure_host()
    with suppress(FileNotFoundError):  # IPv6 would send frames of its own, where the kernel has it
        set_network_sysctls({"ipv6/conf/default/disable_ipv6": "1"})


@contextmanager
def network(
    fabric: Fabric,
    pairs: Iterable[tuple[int, int]],
    host_stack: HostStack,
    backend: str | None = None,
    with_shells: bool = False,
) -> Iterator[Network]:
    """Build a fabric with routes between these pairs of GPUs. Its links pass frames unshaped until `shape`.

    Call it only under an engine, which supplies the outer namespaces and cleans up after any kind of exit.
    """
    with ExitStack() as stack:
        net = mininet_nodes.empty_mininet()
        stack.callback(lambda: [node.terminate() for node in net.values()])
        pids = mininet_nodes.populate(net, fabric, with_shells)
        for pid in counted("setting up the nodes", pids):
            with inside_network(pid):
                _configure_node(host_stack)

        starts = ((hop, fabric.ends(hop)[0], name) for hop, name in enumerate(port_names(fabric)))
        ports = [Port(node, pids[node], name, port_address(fabric, hop)) for hop, node, name in starts]
        kind = RoceNetwork if isinstance(host_stack, RoceStack) else Network
        built = kind(fabric, host_stack, net, pids, ports, backend)
        stack.callback(built.links.close)

        setup = [["link set dev lo up"] for _ in pids]
        for port in ports:
            setup[port.node] += _port_commands(port, built.links.queue_frames, fabric.largest_frame_bytes)
        routing = route_commands(fabric, pairs, host_stack.route_options())
        for pid, lines, routes in zip(counted("adding routes", pids), setup, routing, strict=True):
            with inside_network(pid):
                execute(["ip", "-batch", "-"], lines + routes)
        _await_running(ports, fabric)
        built.started()
        with built.programs:
            yield built
