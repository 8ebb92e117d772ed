"""Plans again for the cluster that a scenario's events leave behind."""

from collections.abc import Callable, Mapping

from stepwire.errors import InputError
from stepwire.monitoring.analysis.layout_switch import iterations_to_repay
from stepwire.results.search import Candidate
from stepwire.testbed.predict.predict import prediction_of
from stepwire.testbed.scenario.parsing.parser import ParsedScenario
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.kinds.llm.settings import NOTHING_TO_MOVE

_SWITCHED = "parallel.", "placement", "layers"


def after_the_events(parsed: ParsedScenario) -> dict[str, object]:
    """Overrides that put each lasting event in force from the start, and leave out those that end."""
    lasting = [event for event in parsed.settings.events or () if event.duration is None]
    if not lasting:
        raise parsed.document.error(("events",), "--after-events needs an event without a duration; add one")
    listed = (event.model_dump(mode="json", exclude_none=True) | {"iteration": 0, "at": "0 s"} for event in lasting)
    return {"events": list(listed), "iterations": 1}


def _switch_to(candidate: Candidate) -> dict[str, object]:
    """Overrides that make the present job change to a candidate's layout."""
    own = {key.removeprefix("workload."): value for key, value in candidate["settings"].items()}
    return {f"workload.switch_to.{key}": value for key, value in own.items() if key.startswith(_SWITCHED)}


def add_switch_cost(candidate: Candidate, present_s: float, load: Callable[[Mapping[str, object]], Scenario]) -> None:
    try:
        time_s = prediction_of(load(_switch_to(candidate))).summary["switch"]["time_s"]
    except InputError as error:
        if NOTHING_TO_MOVE not in str(error):
            candidate["reason"] = str(error)
            return
        time_s = 0.0
    candidate["switch_s"] = time_s
    candidate["iterations_to_repay"] = iterations_to_repay(time_s, present_s, candidate["iteration_time_s"])
