"""The flow model: each rank's steps, with messages as fluids on the real routes."""

from statistics import fmean

from stepwire.testbed.predict.findings import Finding, Gap
from stepwire.testbed.predict.models.estimates import estimate_from, for_the_whole_job, transport_gaps
from stepwire.testbed.predict.models.model import (
    Model,
    NeverEndsError,
    NoEstimateError,
    Question,
    quick_messages,
    simulated_messages,
)
from stepwire.testbed.predict.models.variants import simulate, variants_of
from stepwire.testbed.predict.notices import rules
from stepwire.testbed.predict.solvers.flow import Timeline, WorkLimitError
from stepwire.testbed.predict.solvers.outages import AbortError
from stepwire.testbed.predict.solvers.solvers import Solvers, solvers_for
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.scenario import Scenario


def timelines_of(scenario: Scenario, solvers: Solvers, asked: bool) -> list[Timeline]:
    """If the user `asked` for this model it takes larger jobs, and one that is too large is their error."""
    messages = simulated_messages(scenario)
    iterations = scenario.settings.iterations if scenario.effects else 1
    most = budgets.ASKED_FLOW_MESSAGES
    offer = " Ask for it with `predict --model flow`." if messages <= most else ""
    if asked and messages > most:
        problem = f"{messages:,} messages are too many for the flow model, which takes {most:,}"
        raise scenario.error(("workload",), f"{problem}; use --model alpha-beta")
    if not asked and messages > quick_messages(scenario):
        whole = ("the run" if iterations > 1 else "an iteration") + (", even folded," if scenario.folding else "")
        raise NoEstimateError(f"The flow model was left out: {whole} has {messages:,} messages.{offer}")
    try:
        timelines = simulate(
            scenario, solvers._replace(max_work=budgets.ASKED_FLOW_WORK if asked else budgets.FLOW_WORK)
        )
    except AbortError as error:
        raise NeverEndsError(str(error)) from None
    except WorkLimitError:
        problem = f"its {messages:,} messages change each other's rates too often"
        if asked:
            raise scenario.error(("workload",), f"{problem} for the flow model; use --model alpha-beta") from None
        raise NoEstimateError(f"The flow model was left out: {problem} for a quick answer.{offer}") from None
    if len(timelines) < iterations:
        raise NeverEndsError(
            f"In the flow model, iteration {len(timelines)} never ends: it needs a link that stays cut."
        )
    return timelines


class FlowModel(Model):
    name = "flow"
    is_default = True
    can_follow_a_fold = True
    rules = rules.OF_THE_FLOW_MODEL

    def _follow(self, question: Question) -> tuple[Solvers, list[Timeline]]:
        smaller = question.smaller
        solvers = question.solvers if smaller is question.scenario else solvers_for(smaller)
        return solvers, timelines_of(smaller, solvers, asked=question.asked_for is not None)

    def times_s(self, question: Question) -> list[float]:
        _, timelines = self._follow(question)
        least_s = 0.0 if question.smaller is question.scenario else question.bound.time_s
        return [max(timeline.time_s, least_s) for timeline in timelines]

    def is_in_reach(self, question: Question) -> bool:
        return simulated_messages(question.smaller) <= budgets.SWEEP_REACH * budgets.FLOW_MESSAGES

    def estimate(self, question: Question) -> Finding:
        scenario = question.smaller
        solvers, timelines = self._follow(question)
        solvers = solvers.with_the_windows_of(timelines[0])
        variants = variants_of(scenario, solvers, timelines)
        own = estimate_from(scenario, timelines)
        own["sharing"] = solvers.sharing
        if scenario.effects:
            own["without_events_s"] = fmean(timeline.time_s for timeline in solvers.simulate_each(scenario.plan))
        gaps = transport_gaps(scenario)
        if solvers.sharing == "max-min" and any(effect.flow for effect in scenario.effects):
            gaps.insert(0, Gap.BURSTS)
        return Finding(
            scenario=scenario,
            solvers=solvers,
            estimate=own if scenario is question.scenario else for_the_whole_job(own, question.bound.time_s),
            time_s=own["iteration_time_s"],
            gaps=gaps,
            timelines=timelines,
            variants=variants,
        )
