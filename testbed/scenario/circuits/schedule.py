"""Asks a policy for its schedule, and checks that it is one that can be followed."""

from dataclasses import replace
from itertools import pairwise

from stepwire.emulator.circuits.matchings import ports_used
from stepwire.emulator.circuits.policies import POLICIES
from stepwire.emulator.circuits.policy import Circuits, Cycle, Demand, Fixed, Phased, Schedule
from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.errors import SettingError
from stepwire.users_code import failure_in


def _checked(circuits: Circuits, demand: Demand) -> Circuits:
    for (a, b), width in circuits.items():
        if not (a < b and any(a in rail and b in rail for rail in demand.rails) and int(width) == width > 0):
            raise ValueError(
                f"{(a, b)}: {width} is not a number of circuits between a lower and a higher GPU of a rail"
            )
    for gpu, used in ports_used(circuits).items():
        if used > demand.ports:
            raise ValueError(f"it gives gpu{gpu} {used} circuits at once, on {demand.ports} ports")
    return circuits


def _check_order(schedule: Phased, demand: Demand) -> None:
    """A set that took the ports before one that it waits for would hold them for ever."""
    place = {each: number for number, each in enumerate(schedule.order or ())}
    every = [[(phase, number) for number in range(len(sets))] for phase, sets in enumerate(schedule.stages)]
    if sorted(schedule.order or ()) != [each for sets in every for each in sets]:
        raise ValueError("its order must have each set of each phase once")
    latest: list[int] = []
    for sets, wait, phase in zip(every, demand.waits(), demand.phases, strict=True):
        places = [max((latest[earlier] for earlier in wait.after), default=-1), *(place[each] for each in sets)]
        if places != sorted(places):
            raise ValueError(f'its order has a set of "{phase.name}" before one that it waits for')
        latest.append(places[-1])


def _check_phased(schedule: Phased, demand: Demand) -> None:
    for each in (schedule.stages, schedule.rounds, schedule.dropped):
        if each is not None and len(each) != len(demand.phases):
            raise ValueError("it must return Fixed, Cycle, or Phased with a list for each phase")
    for phase, sets, rounds in zip(demand.phases, schedule.stages, schedule.rounds or (), strict=False):
        if len(rounds) != len(sets) or any(a > b for a, b in pairwise([0, *rounds, len(phase.rounds) - 1]) if rounds):
            raise ValueError(f'its rounds must give each set of "{phase.name}" one of that phase\'s rounds, in order')
    if schedule.order is not None:
        _check_order(schedule, demand)


def schedule_for(settings: OcsSettings, demand: Demand) -> Schedule:
    policy = settings.ocs.load_policy()
    try:
        schedule = policy(demand)
        if isinstance(schedule, Fixed):
            return replace(schedule, circuits=_checked(schedule.circuits, demand))
        if demand.routing:
            raise ValueError("with `routing` it must return Fixed")
        if isinstance(schedule, Cycle):
            pairs = [pair for slot in schedule.slots for pair in _checked(slot, demand)]
            if len(pairs) != len(set(pairs)):
                raise ValueError("a pair is in two slots of the cycle")
            return schedule if len(schedule.slots) > 1 else Fixed(next(iter(schedule.slots), {}))
        if not isinstance(schedule, Phased):
            raise ValueError("it must return Fixed, Cycle, or Phased with a list for each phase")
        _check_phased(schedule, demand)
        return replace(schedule, stages=[[_checked(stage, demand) for stage in stages] for stages in schedule.stages])
    except Exception as error:
        if isinstance(error, ValueError) and settings.ocs.policy in POLICIES:
            raise SettingError(("ocs", "policy"), str(error)) from error
        problem = f"{failure_in(settings.ocs.policy, error)}; correct the policy"
        raise SettingError(("ocs", "policy"), problem) from error
