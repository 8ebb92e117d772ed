"""Users' own congestion control and path selection."""

import re
from textwrap import indent

import pytest
import yaml

import stepwire
from stepwire.testbed.tools.sweeps.shipping import files_of, unpack, with_files_moved
from tests.support.command import ROOT
from tests.support.ns3_cases import ns3_scenarios
from tests.support.roce_cases import D, S, incast
from tests.support.transport_forms import PLUG_INS
from tests.support.uec_cases import CASES, uec_scenario
from tests.testbed.test_packet_model import across, by_packets

TIMELY, SELECTORS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plug-ins.md").read_text(), re.DOTALL)


def named(folder, source, name="Mine"):
    (folder / "mine.py").write_text(source)
    return f"{folder / 'mine.py'}:{name}"


def control(folder, body):
    """The body starts at line 3."""
    return named(folder, "import math, stepwire\nclass Mine(stepwire.CongestionControl):\n" + indent(body, "    "))


@pytest.mark.parametrize("case", ["incast-dcqcn", "victim-dcqcn"])
def test_dcqcn_as_a_plug_in_gives_the_built_in_ones_packets(case):
    source = ns3_scenarios()[case] | {"warmup": 0, "iterations": 1}
    built_in = by_packets(source)
    assert built_in["roce"]["cnps"] > 100
    assert by_packets(source, **{"transport.congestion_control": f"{PLUG_INS}/dcqcn_plug_in.py:Dcqcn"}) == built_in


def test_the_manuals_timely_is_the_built_in_one_and_takes_parameters(tmp_path):
    own = named(tmp_path, TIMELY, "Timely")
    built_in = by_packets(incast(8, 2000, congestion_control="timely"))
    assert by_packets(incast(8, 2000, congestion_control=own)) == built_in
    lowered = by_packets(incast(8, 2000, congestion_control=own, parameters={"low_us": 5}))
    assert lowered == by_packets(incast(8, 2000, congestion_control="timely", timely={"low": "5 us"})) != built_in


@pytest.mark.parametrize("kind", ["roce", "uec"])
@pytest.mark.parametrize(
    ("setting", "time_s"),
    [
        ("self.rate_bps = 10e9", 999 * 10 * S + 2 * S + 2 * D),
        ("self.window_bytes = 0", 1000 * (2 * S + 4 * D) - 2 * D),
        ("self.window_bytes = 10 * 1050", 100 * (2 * S + 4 * D) - 2 * D + 9 * S),
        ("self.rate_bps = 0; self.timer_ps = 10**9", 1e-3 + 1001 * S + 2 * D),
    ],
)
def test_a_rate_a_window_and_a_timer_do_what_they_say(tmp_path, kind, setting, time_s):
    body = f"acks_every_packet = True\ndef __init__(self, c):\n    super().__init__(c); {setting}\n"
    own = control(tmp_path, body + "def on_timer(self, now_ps):\n    self.rate_bps = math.inf")
    transport = {"kind": kind, "mtu": "1002 B", "header": "48 B", "congestion_control": own}
    assert by_packets(incast(1, 1000) | {"transport": transport})["iteration_time_s"] == pytest.approx(
        time_s, rel=0.005
    )


def test_an_ack_has_the_round_trip_the_new_bytes_and_the_switchs_stamp(tmp_path):
    body = f"""uses_telemetry = acks_every_packet = True
def on_ack(self, ack):
    hop, = ack.hops
    seen = ack.round_trip_ps, ack.size_bytes, hop.time_ps - ack.sent_ps, hop.sent_bytes, hop.queue_bytes, hop.rate_bps
    print(*seen, file=open({str(tmp_path / "seen")!r}, "a"))
"""
    by_packets(incast(1, 100, congestion_control=control(tmp_path, body)))
    second = list(map(float, (tmp_path / "seen").read_text().splitlines()[1].split()))
    packet_ps, ack_ps = 80 * 1092, 80 * 102
    assert second == pytest.approx([4e6 + 2 * (packet_ps + ack_ps), 1092, 1e6 + packet_ps, 1092, 0, 100e9])


def test_a_timer_that_never_stops_does_not_keep_the_run_going(tmp_path):
    body = "def on_sent(self, now_ps, size):\n    self.on_timer(now_ps)\n"
    body += "def on_timer(self, now_ps):\n    self.timer_ps = now_ps + 10**6"
    found = by_packets(incast(1, 100, congestion_control=control(tmp_path, body)) | {"iterations": 2})
    assert found["iteration_times_s"] == pytest.approx([101 * S + 2 * D] * 2)


@pytest.mark.parametrize("kind", ["roce", "uec"])
def test_a_function_that_takes_each_path_in_turn_removes_collisions(tmp_path, kind):
    found = by_packets(across(kind=kind, routing=named(tmp_path, SELECTORS, "choose")))
    assert found["iteration_time_s"] == pytest.approx(20e6 * 8 / 400e9 + 4e-6, rel=0.01)


def test_a_selector_that_moves_when_marked_beats_one_that_stays(tmp_path):
    source = uec_scenario(CASES["slow-spine"] | {"leaves": 2, "flow_bytes": 10**6}, entropy=None)
    moving = by_packets(source, **{"transport.routing": named(tmp_path, SELECTORS, "MoveWhenMarked")})
    staying = by_packets(source, **{"transport.routing": named(tmp_path, "def Mine(*_): return 0")})
    assert staying["iteration_time_s"] > 8 * 8e6 / 100e9 > 2 * moving["iteration_time_s"]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("def on_ack(self, ack):\n    1 / 0", r"failed at line 4 \(ZeroDivisionError"),
        ("def on_ack(self, ack):\n    raise SystemExit", r"failed at line 4 \(SystemExit"),
        ("def on_ack(self, ack):\n    self.rate_bps = 'fast'", r"failed at line 4 \(TypeError"),
        ("def on_ack(self, ack):\n    self.rate_bps = math.nan", "set rate_bps to nan in on_ack"),
        ("def on_ack(self, ack):\n    self.window_bytes = -1", "set window_bytes to -1.0 in on_ack"),
        ("def on_ack(self, ack):\n    self.timer_ps = 5", "set timer_ps to 5.0 in on_ack, at .*give a later time"),
        ("def on_ack(self, ack):\n    self.rate_bps = 0", "has stalled: rank 0 has sent nothing to rank 1 for 10.04"),
        ("def on_ack(self, ack):\n    self.rate_bps = 100", "has stalled: .* at a rate_bps of 100"),
        (
            "def on_ack(self, ack):\n    self.rate_bps = 0; self.on_timer(ack.now_ps)\n"
            "def on_timer(self, now_ps):\n    self.timer_ps = now_ps + 10**9",
            "has stalled: .* for 1 s",
        ),
        ("def on_ack(self, ack):\n    while True: ack.hops.clear()", r"at line 4 \(TimeoutError: one call has not"),
        ("def __init__(self, connection):\n    pass", r"call super\(\).__init__"),
        ("header_bytes = -1", "header_bytes = -1; give 0 to 1024"),
        ("def (", "SyntaxError.*line 3"),
    ],
)
def test_a_faulty_control_is_named_with_the_cause(tmp_path, monkeypatch, body, problem):
    monkeypatch.setattr("stepwire.emulator.roce.plug_ins.LONGEST_CALL_S", 0.1)
    with pytest.raises(stepwire.InputError, match=f"transport.congestion_control: .*mine.py:Mine .*{problem}"):
        stepwire.predict(incast(1, 1000, congestion_control=control(tmp_path, body)))


@pytest.mark.parametrize(
    ("key", "source", "problem"),
    [
        ("congestion_control", "class Mine: pass", "is not a subclass of stepwire.CongestionControl"),
        ("congestion_control", "class Other: pass", "has no Mine; it has: Other"),
        ("routing", "Mine = 3", "is neither a function nor a subclass"),
        ("routing", "def Mine(connection, number): return 0.5", "returned 0.5 for a path"),
        ("routing", "def Mine(connection, number): return [][number]", r"failed at line 1 \(IndexError"),
    ],
)
def test_what_is_no_scheme_is_refused(tmp_path, key, source, problem):
    with pytest.raises(stepwire.InputError, match=f"transport.{key}: .*{problem}"):
        stepwire.predict(incast(1, 10, **{key: named(tmp_path, source)}))


def test_the_scale_allows_for_a_slow_scheme(tmp_path):
    def wall_time_s(work):
        own = control(tmp_path, f"acks_every_packet = True\ndef on_ack(self, ack):\n    sum(range({work}))")
        return stepwire.check(incast(2, 2_000_000, congestion_control=own), engine="virtual")["wall_time_s"]

    assert wall_time_s(5000) > 4 * wall_time_s(0)


def test_a_file_travels_to_a_machine_that_lacks_it(tmp_path):
    (tmp_path / "there").mkdir()
    source = incast(2, 1000, congestion_control=named(tmp_path, TIMELY, "Timely"))
    written = stepwire.load(source).to_yaml()
    here = by_packets(source)
    files = files_of(written)
    assert unpack(files, tmp_path / "there") == {}
    (tmp_path / "mine.py").unlink()
    assert by_packets(yaml.safe_load(with_files_moved(written, unpack(files, tmp_path / "there")))) == here
