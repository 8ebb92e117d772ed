"""Jobs whose times follow from a window and a round trip, and the published times of gloo under netem."""

from typing import NamedTuple

MIB = 2**20
NIC_BYTES_S = 0.97 * 50e9
# Four channels of 4 MiB for a collective, and two channels of eight 128 KiB slots for a send.
RING_WINDOW = 16 * MIB
SEND_WINDOW = 2 * MIB
# One message of 64 MiB between two p3.2xlarge machines (BinhangYuan/tc_cluster_setting@75581a5, results/p2p.md).
# Each row is the one-way delay in ms, the rate in Gb/s and gloo's time in ms. Without netem the delay was about 0.1 ms.
GLOO_UNDER_NETEM = ((0.1, 10, 107), (1, 10, 110), (5, 10, 274), (10, 10, 532), (5, 2, 311), (10, 1, 620))


class WindowCase(NamedTuple):
    scenario: dict
    sent_bytes: int  # across the long haul, one after another
    window_bytes: int
    one_way_s: float

    @property
    def law_s(self):
        """At min(the link's rate, the window ÷ the round trip)."""
        return self.sent_bytes / min(NIC_BYTES_S, self.window_bytes / (2 * self.one_way_s))

    @property
    def at_full_rate_s(self):
        """Both jobs cross the distance twice in a row."""
        return self.sent_bytes / NIC_BYTES_S + 2 * self.one_way_s


def two_sites(km, servers=1, each=1, **more):
    nic = {"rate": "400 Gb/s", "delay": "1 us"}
    site = {"kind": "rail", "gpu": "h100", "servers": servers, "gpus_per_server": each, "nic": nic, **more}
    return {"kind": "sites", "sites": 2, "site": site, "long_haul": {"distance": f"{km} km", "rate": "400 Gb/s"}}


def sends_across(rate_gbps, senders=(0, 1)):
    """128 MiB from each sender to the other site, 100 km away. Their windows allow 17 Gb/s."""
    fabric = two_sites(100) | {"long_haul": {"distance": "100 km", "rate": f"{rate_gbps} Gb/s"}}
    steps = [{"op": "send", "src": src, "dst": 1 - src, "size": "128 MiB", "stream": src} for src in senders]
    return {"fabric": fabric, "workload": {"kind": "steps", "steps": steps}}


def one_way_s(km):
    """The fibre, the two transceivers, and a NIC's link and a gateway's at each end."""
    return km * 4.897e-6 + 7.5e-6 + 4e-6


def all_reduce(km, size_bytes=1024 * MIB):
    workload = {"kind": "collective", "op": "all_reduce", "size": f"{size_bytes} B"}
    return WindowCase({"fabric": two_sites(km), "workload": workload}, size_bytes, RING_WINDOW, one_way_s(km))


def pipeline(km, sequence=4096):
    """Two micro-batches go forward and then back, on GPUs so fast that only the transfers count."""
    model = {"model_type": "llama", "hidden_size": 8192, "intermediate_size": 8192, "num_hidden_layers": 2}
    workload = {
        "kind": "llm",
        "model": model | {"num_attention_heads": 64, "vocab_size": 1024},
        "parallel": {"pp": 2},
        "schedule": "gpipe",
        "blocking_sends": False,
        "sequence": sequence,
        "micro_batches": 2,
        "gpu": {"peak_tflops": 1e9},
    }
    activations_bytes = 2 * sequence * 8192
    return WindowCase(
        {"fabric": two_sites(km), "workload": workload}, 4 * activations_bytes, SEND_WINDOW, one_way_s(km)
    )


def with_variables(scenario, variables):
    return scenario | {"nccl": {name.removeprefix("NCCL_").lower(): value for name, value in variables.items()}}


def gloo_message(delay_ms, gbps, size="64 MiB"):
    nic = {"rate": f"{gbps} Gb/s", "delay": f"{delay_ms / 2} ms"}
    return {
        "fabric": {"kind": "rail", "servers": 2, "gpus_per_server": 1, "nic": nic, "interconnect": "sockets"},
        "workload": {"kind": "collective", "op": "broadcast", "size": size, "algorithm": "gloo"},
    }
