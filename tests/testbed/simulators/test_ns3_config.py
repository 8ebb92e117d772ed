"""HPCC's configuration file, in and out."""

import re

import pytest
import yaml

import stepwire
from stepwire.emulator.transports.roce import data_plane_of
from stepwire.testbed.tools.simulators.formats.ns3_export import export_ns3
from stepwire.testbed.tools.simulators.formats.ns3_import import import_ns3
from tests.support.command import stepwire_cli

TOPOLOGY = "4 2 3\n2 3\n0 2 25Gbps 1000ns 0\n1 3 25Gbps 1000ns 0\n2 3 100Gbps 0.003ms 0\n"
CONFIG = """ENABLE_QCN 1
CC_MODE 1
PACKET_PAYLOAD_SIZE 1000
BUFFER_SIZE 12
KMIN_MAP 2 25000000000 100 100000000000 300
KMAX_MAP 2 25000000000 400 100000000000 900
PMAX_MAP 2 25000000000 0.2 100000000000 0.1
ALPHA_RESUME_INTERVAL 50
RATE_DECREASE_INTERVAL 50
RP_TIMER 55
EWMA_GAIN 0.0625
FAST_RECOVERY_TIMES 5
CLAMP_TARGET_RATE 1
RATE_AI 5Mb/s
RATE_HAI 50Mb/s
MIN_RATE 100Mb/s
HAS_WIN 1
VAR_WIN 1
GLOBAL_T 1
ACK_HIGH_PRIO 0
ERROR_RATE_PER_LINK 0.0001
U_TARGET 0.95
LINK_DOWN 2000000 2 3
TOPOLOGY_FILE mix/topology.txt
FLOW_FILE mix/flow.txt
"""


def imported(folder, config=CONFIG, encoding="utf-8"):
    (folder / "topology.txt").write_text(TOPOLOGY)
    (folder / "flow.txt").write_text("1\n0 1 3 100 1000000 2.0\n")
    (folder / "config.txt").write_bytes(config.encode(encoding))
    notes = []
    return stepwire.load(import_ns3(None, None, None, notes, folder / "config.txt")), notes


def test_every_setting_keeps_its_meaning(tmp_path):
    scenario, notes = imported(tmp_path)
    config, ports = data_plane_of(scenario.transport).config, data_plane_of(scenario.transport).buffers.ports
    assert (config.mtu_bytes, config.header_bytes, config.switch_buffer_bytes) == (1000, 48, 12 * 2**20)
    assert [(port.line_bps, *port.ecn[1:]) for port in ports[1:]] == [
        pytest.approx(each) for each in ((25e9, 100e3, 400e3, 0.2), (100e9, 300e3, 900e3, 0.1))
    ]
    assert [port.alpha for port in ports] == [1 / 8, 1 / 8, 1 / 2]
    assert ports[2].headroom_bytes == 3 * 12.5e9 * 3e-6
    dcqcn = config.dcqcn
    assert (dcqcn.alpha_period_s, dcqcn.increase_period_s, dcqcn.gain) == pytest.approx((50e-6, 55e-6, 1 / 16))
    assert (dcqcn.fast_recovery, dcqcn.clamp_target, dcqcn.min_rate_bps) == (5, True, 100e6)
    assert (dcqcn.additive_bps, dcqcn.hyper_bps) == (20e6, 200e6)  # at 100 Gb/s, so 5 and 50 Mb/s on these NICs
    assert (config.window, config.window_follows_rate) == (round((10e-6 + 720e-9) * 25e9 / 8), True)
    assert (config.acks_skip_pauses, scenario.fabric.links[0].properties.loss) == (False, pytest.approx(1e-4))
    assert "Ignored: LINK_DOWN." in notes
    assert any("whole nanoseconds" in note and "1.0%" in note for note in notes)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CONFIG.replace("\n", "\r\n"), "utf-8-sig"),
        (CONFIG.replace(" ", "\t"), "utf-16"),
        ("# Généré à la main\n\n" + CONFIG.replace("\n", "  # as in the paper\n\n"), "cp1252"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, text, encoding):
    assert imported(tmp_path, text, encoding)[0].settings == imported(tmp_path)[0].settings


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("CC_MODE 1", "CC_MODE 8", "config.txt:2: CC_MODE 8 is DCTCP, which stepwire lacks; set CC_MODE 1, 3 or 7"),
        ("KMIN_MAP 2", "KMIN_MAP 3", "config.txt:5: KMIN_MAP should list 3 rates"),
        ("KMAX_MAP 2 25000000000 400", "KMAX_MAP 1", "config.txt:6: KMAX_MAP has no entry for the links of 25 Gb/s"),
        ("RP_TIMER 55", "RP_TIMER soon", "config.txt:10: .*RP_TIMER"),
        ("RATE_AI 5Mb/s", "RATE_AI fast", "config.txt:14: RATE_AI"),
        ("BUFFER_SIZE 12", "BUFFER_SIZE 0.1", "switch_buffer: .* leaves no room"),
        (CONFIG, TOPOLOGY, "give ns-3's config.txt"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, old, new, message):
    with pytest.raises(stepwire.InputError, match=message):
        imported(tmp_path, CONFIG.replace(old, new))


def test_hpcc_keeps_its_constants_and_says_which_variant_it_is(tmp_path):
    text = CONFIG.replace("CC_MODE 1", "CC_MODE 3").replace("0.95", "0.9") + "MI_THRESH 5\nMULTI_RATE 1\n"
    scenario, notes = imported(tmp_path, text)
    config = data_plane_of(scenario.transport).config
    assert (config.hpcc.target, config.hpcc.additive_rounds, config.hpcc.step_bps(25e9)) == (0.9, 5, 5e6)
    assert (config.packet_bytes, config.base_round_trip) == (1000 + 48 + 42, "network")
    assert any("MULTI_RATE 0, against the file" in note for note in notes)


def test_timely_keeps_its_steps_and_its_time_stamp(tmp_path):
    config = data_plane_of(imported(tmp_path, CONFIG.replace("CC_MODE 1", "CC_MODE 7"))[0].transport).config
    assert (config.timely.step_bps(25e9, False), config.timely.step_bps(25e9, True)) == (5e6, 50e6)
    assert (config.packet_bytes, config.timely.min_rate_bps) == (1000 + 48 + 8, 100e6)


def test_simai_and_astra_sim_take_the_configuration_too(tmp_path):
    expected = imported(tmp_path, CONFIG.replace("CC_MODE 1", "CC_MODE 3"))[0].settings.transport
    (tmp_path / "work.txt").write_text("MICRO\n1\nlayer -1 1 NONE 0 1 NONE 0 1 ALLREDUCE 1048576 1\n")
    (tmp_path / "system.json").write_text('{"all-reduce-implementation": ["ring"], "preferred-dataset-splits": 1}')
    for command in (
        ("simai", "--topology", tmp_path / "topology.txt"),
        ("astra-sim", "--network", tmp_path / "topology.txt", "--system", tmp_path / "system.json"),
    ):
        lab = tmp_path / f"{command[0]}.yaml"
        files = "--workload", tmp_path / "work.txt", "--config", tmp_path / "config.txt", "-o", lab
        assert stepwire_cli("import", *command, *files).returncode == 0
        assert stepwire.load(lab).settings.transport == expected


@pytest.mark.parametrize("mode", [1, 3, 7])
def test_an_export_imports_as_the_same_fabric(tmp_path, mode):
    first, _ = imported(tmp_path, CONFIG.replace("CC_MODE 1", f"CC_MODE {mode}"))
    assert stepwire_cli("import", "ns3", "--config", tmp_path / "config.txt", "-o", tmp_path / "a.yaml").returncode == 0
    assert stepwire_cli("export", "ns3", tmp_path / "a.yaml", "-o", tmp_path / "out").returncode == 0
    again = stepwire_cli("import", "ns3", "--config", tmp_path / "out/config.txt")
    assert (
        data_plane_of(stepwire.load(yaml.safe_load(again.stdout)).transport).config
        == data_plane_of(first.transport).config
    )


def test_what_ns3_lacks_is_not_exported():
    with pytest.raises(stepwire.InputError, match=r"transport.routing: HPCC's ns-3 has no such setting"):
        export_ns3(stepwire.load("roce-victim", {"transport.routing": "spray"}), None, True, [])


def test_under_a_mode_that_ns3_does_not_know_no_sender_reacts_to_marks(tmp_path):
    scenario, _ = imported(tmp_path, re.sub(r"CC_MODE \d+", "", CONFIG) + "\nCC_MODE 12\n")
    assert scenario.settings.transport.congestion_control == "none"


def test_an_nvswitchs_rate_needs_no_marking_thresholds(tmp_path):
    links = [f"{gpu} {4 + gpu // 2} 2880Gbps 25ns 0\n{gpu} 6 100Gbps 500ns 0\n" for gpu in range(4)]
    (tmp_path / "topology.txt").write_text("7 2 2 1 8 H100\n4 5 6\n" + "".join(links))
    maps = "KMIN_MAP 1 100000000000 400\nKMAX_MAP 1 100000000000 1600\nPMAX_MAP 1 100000000000 0.2\n"
    (tmp_path / "config.txt").write_text("CC_MODE 1\n" + maps)
    scenario = stepwire.load(import_ns3(tmp_path / "topology.txt", None, None, [], tmp_path / "config.txt"))
    least_bytes = {each.rate_bps: each.min_bytes for each in data_plane_of(scenario.transport).config.ecn}
    assert (
        least_bytes[100e9] == 400_000
        and least_bytes[2880e9] > data_plane_of(scenario.transport).config.switch_buffer_bytes
    )
