from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwire
from stepwire.emulator.circuits.matchings import ports_used
from stepwire.emulator.circuits.rewiring import least_rewiring
from stepwire.testbed.scenario.building.hardware import hardware_of
from tests.support.optical_cases import ALL_REDUCE, TWO_SWITCHES, circuits


def shift(by):
    return Counter((i, 4 + (i + by) % 4) for i in range(4))


def torn_down(present, placed):
    return sum((Counter(old) - Counter(new)).total() for old, new in zip(present, placed, strict=True))


def fits(placed, ports):
    return all(used <= ports for each in placed for used in ports_used(each).values())


@st.composite
def between_two_sides(draw, ports):
    """Some of the circuits of one matching for each port."""
    matchings = (enumerate(draw(st.permutations(range(3, 6)))) for _ in range(ports))
    return Counter(pair for matching in matchings for pair in matching if draw(st.integers(0, 4)))


def test_the_new_set_goes_on_the_switch_whose_set_is_no_longer_wanted():
    assert least_rewiring(shift(1) + shift(2), [shift(0), shift(1)], 1) == [shift(2), shift(1)]


@given(st.data(), st.integers(1, 2))
def test_on_two_switches_it_equals_exhaustive_search(data, ports):
    present, wanted = [data.draw(between_two_sides(ports)) for _ in range(2)], data.draw(between_two_sides(2 * ports))
    firsts = (
        +Counter(dict(zip(wanted, each, strict=True))) for each in product(*(range(n + 1) for n in wanted.values()))
    )
    least = min(torn_down(present, both) for first in firsts if fits(both := [first, wanted - first], ports))
    placed = least_rewiring(wanted, present, ports)
    assert fits(placed, ports) and sum(map(Counter, placed), Counter()) == wanted
    assert torn_down(present, placed) == least


@given(st.data(), st.integers(3, 5))
def test_on_more_switches_everything_fits_and_what_is_already_right_stays(data, switches):
    present, wanted = [data.draw(between_two_sides(1)) for _ in range(switches)], data.draw(between_two_sides(switches))
    placed = least_rewiring(wanted, present, 1)
    assert fits(placed, 1) and sum(map(Counter, placed), Counter()) == wanted
    assert least_rewiring(wanted, placed, 1) == placed


def test_in_a_scenario_four_circuits_are_torn_down_and_each_lies_on_one_switch():
    scenario = stepwire.load(TWO_SWITCHES)
    first, second = (set(stage.trunks) for stage in scenario.circuit_plan.timetable.stages)
    assert {trunk.pair for trunk in first - second} == shift(0).keys() and len(second - first) == 4
    fabric = scenario.fabric
    switches = [{fabric.ends(fabric.switches.hop(*port))[1] for port in trunk.ports} for trunk in first]
    assert sorted(map(sorted, switches)) == [[8]] * 4 + [[9]] * 4
    assert hardware_of(scenario)["circuit_switches"] == 2


def test_a_triangle_needs_three_switches_or_two_ports_on_one():
    def load(**ocs):
        return stepwire.load(
            {"fabric": circuits(3, policy="static", **ocs), "workload": ALL_REDUCE | {"algorithm": "ring"}}
        )

    assert len(load(ports_per_gpu=3, switches=3).circuit_plan.timetable.fixed) == 3
    assert [trunk.width for trunk in load(ports_per_gpu=4, switches=2).circuit_plan.timetable.fixed] == [2, 2, 2]
    with pytest.raises(stepwire.InputError, match=r"fabric.ocs.switches: some circuits, such as a ring through an odd"):
        load(switches=2)
