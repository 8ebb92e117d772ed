"""RoCE on this machine's clock: behaviour and physical bounds, never agreement."""

import pytest

import stepwire
from tests.support.command import stepwire_cli, table
from tests.support.roce_cases import S, victim

pytestmark = pytest.mark.live


def test_pauses_hold_a_victim_back_and_nothing_is_dropped(tmp_path):
    result = stepwire.run(victim(5000, switch_buffer="1 MiB") | {"scale": {"time": 1000}}, out=tmp_path)
    fcts_s = {row["src"]: float(row["fct_s"]) for row in table(tmp_path / "flows.csv")}
    assert result.summary["iteration_time_s"]["min"] > 4 * 5000 * S * 0.999
    assert fcts_s["0"] > 2.5 * 5000 * S  # fair sharing would give it 1.33
    assert (result.summary["drops"], result.summary["roce"]["pauses"] > 0) == (0, True)


def test_a_ping_crosses_the_data_plane():
    scale = "scale={bytes: 1000, time: 2000}"
    done = stepwire_cli("shell", "roce-victim", "--set", scale, input="gpu0 ping -c 2 gpu6\nexit\n")
    shortest_ms = float((done.stdout + done.stderr).partition("mdev = ")[2].partition("/")[0])
    assert shortest_ms >= 16  # eight links of 1 us


def test_captures_are_refused_before_anything_is_made(tmp_path):
    with pytest.raises(stepwire.InputError, match="capture: RoCE's packets are inside the data plane"):
        stepwire.run("roce-victim", out=tmp_path / "run", capture=["gpu0:leaf0"])
    assert not (tmp_path / "run").exists()
