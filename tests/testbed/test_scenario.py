import codecs
from copy import deepcopy
from functools import cache

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import stepwire
from stepwire.testbed.scenario.examples import examples
from stepwire.testbed.scenario.parsing.document import CommandLineOverrides

RAIL = """\
version: 1
fabric:
  kind: rail
  servers: 2
  gpus_per_server: 2
  scale_up: {rate: 3600 Gb/s, delay: 500 ns}
  nic:
    rate: 400 Gb/s
    delay: 1 µs
workload: {kind: collective, op: all_reduce, size: 1 GiB}
"""
GRAPH = """\
fabric:
  kind: graph
  gpus:
    - left
    - right
  switches: [middle]
  links:
    - {a: left, b: middle, rate: 400 Gb/s, delay: 1 us}
    - {a: right, b: middle, rate: 100 Gb/s, delay: 1 us}
workload:
  kind: steps
  steps:
    - {compute: 1 ms}
    - {op: send, src: 0, dst: 1, size: 1 MB}
"""
COLLECTIVE = "{kind: collective, op: all_reduce, size: 1 GiB}"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def from_text(text, overrides=None):
        (tmp_path / "lab.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return stepwire.load("lab.yaml", overrides)

    return from_text


@pytest.mark.parametrize(
    ("text", "old", "new", "place", "fix"),
    [
        (RAIL, "servers: 2", "severs: 2", "4: fabric.severs", 'did you mean "servers"?'),
        (RAIL, "1 µs", "1", "9: fabric.nic.delay", 'write it like "1 us"'),
        (RAIL, "    delay: 1 µs\n", "", "7: fabric.nic.delay", "like delay: 1 us"),
        (RAIL, "1 µs", "1 us\n    rate: 1 Gb/s", "10: fabric.nic.rate", "first on line 8"),
        (RAIL, "1 µs", "1 us\n    jitter: 2 us", "10: fabric.nic.jitter", "no larger than the delay"),
        (RAIL, "1 µs", "1 us\n    loss: 100%", "10: fabric.nic.loss", "from 0% to 99%"),
        (RAIL, "400 Gb/s", "0 Gb/s", "8: fabric.nic.rate", "from 1 kb/s"),
        (RAIL, "kind: rail", "kind: rails", "3: fabric.kind", 'did you mean "rail"?'),
        (RAIL, "  kind: rail\n", "", "2: fabric.kind", "missing"),
        (RAIL, "servers: 2", "servers: 0", "4: fabric.servers", "1 or more"),
        (RAIL, "servers: 2", "servers: 2.5", "4: fabric.servers", "a whole number"),
        (RAIL, "servers: 2", "servers: 200000", "4: fabric.servers", "the most is"),
        (RAIL, "servers: 2", "servers: 2\n  oversubscription: 2", "5: fabric.oversubscription", "set spines"),
        (RAIL, "  scale_up: {rate: 3600 Gb/s, delay: 500 ns}\n", "", "5: fabric.gpus_per_server", "add scale_up"),
        (RAIL, "1 GiB", "0 B", "10: workload.size", "from 1 B to 1 PB"),
        (RAIL, "1 GiB", "-1 GiB", "10: workload.size", "negative"),
        (RAIL, "all_reduce", "allreduce", "10: workload.op", 'did you mean "all_reduce"?'),
        (RAIL, "all_reduce", "broadcast, algorithm: halving-doubling", "10: workload.algorithm", "ring, direct, gloo"),
        (RAIL, COLLECTIVE, "{kind: llm, model: llama-3.1-8}", "10: workload.model", 'mean "llama-3.1-8b"?'),
        (RAIL, COLLECTIVE, "{kind: llm, model: gpt2, parallel: {dp: 3}}", "10: workload.parallel.dp", "set dp: 4"),
        (
            RAIL,
            COLLECTIVE,
            "{kind: llm, model: gpt2, parallel: {tp: 5}}",
            "10: workload.parallel.tp",
            "use one of: 1, 2, 4",
        ),
        (RAIL, COLLECTIVE, "all_reduce", "10: workload", "a mapping"),
        (RAIL, "version: 1", "version: 2", "1: version", "upgrade stepwire"),
        (RAIL, "  servers", " servers", "4: not valid YAML", "indentation"),
        (GRAPH, "    - {a: right, b: middle, rate: 100 Gb/s, delay: 1 us}\n", "", "5: fabric.gpus[1]", "add a link"),
        (GRAPH, "a: right", "a: rihgt", "9: fabric.links[1].a", 'did you mean "right"?'),
        (GRAPH, "[middle]", "[middle, left]", "6: fabric.switches[1]", "its own name"),
        (GRAPH, "100 Gb/s", "100", "9: fabric.links[1].rate", '"100 Gb/s"'),
        (GRAPH, "dst: 1", "dst: 2", "14: workload.steps[1].dst", "use 0 to 1"),
        (GRAPH, "dst: 1", "dst: 0", "14: workload.steps[1].dst", "name it once"),
        (GRAPH, ", size: 1 MB", "", "14: workload.steps[1].size", "a send step needs"),
        (GRAPH, "1 ms", "1 ms, size: 1 MB", "13: workload.steps[0].size", "remove it"),
    ],
)
def test_a_mistake_is_named_with_its_file_line_key_and_fix(load, text, old, new, place, fix):
    with pytest.raises(stepwire.InputError) as caught:
        load(text.replace(old, new))
    (message,) = str(caught.value).splitlines()
    assert message.startswith(f"lab.yaml:{place}")
    assert fix in message


def test_separate_mistakes_are_all_listed(load):
    with pytest.raises(stepwire.InputError, match=r"(?s)fabric\.nic\.delay.*workload\.size"):
        load(RAIL.replace("1 µs", "1").replace("1 GiB", "1"))


@pytest.mark.parametrize(
    "saved",
    [
        RAIL.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + RAIL.encode(),
        RAIL.encode("utf-16"),
        RAIL.encode("cp1252"),
        RAIL.replace("  ", "\t"),
        RAIL.replace(" ", "\xa0"),
        "---\n# a comment\n\n" + RAIL.replace("\n", "  \n").rstrip(),
        RAIL.replace("servers: 2", 'servers: "2"').replace("1 GiB", "\u201c1 GiB\u201d"),
        RAIL.replace("scale_up: {", "scale_up: &link {").replace("  nic:\n", "  nic:\n    <<: *link\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved).settings == load(RAIL).settings


@pytest.mark.parametrize("name", ["no", "007", "1e3", "2024-01-01", "a b; $(c)", "北京" * 40])
def test_names_stay_as_they_were_written(load, name):
    scenario = load(GRAPH.replace("left", name))
    assert scenario.fabric.names[0] == name
    assert load(scenario.to_yaml()).fabric.names[0] == name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "needs a fabric and a workload"),
        (b"\x00\x01\xff", "not a text file"),
        ("a: " + "[" * 5000, "nested"),
        ("a: &a [*a]", "aliases"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(28)), "aliases"),
        ("#" * 5_000_000, "larger than 4 MiB"),
        (RAIL + "---\n" + RAIL, "single document"),
    ],
    ids=["empty", "binary", "deep", "circular", "bomb", "huge", "two"],
)
def test_what_is_no_scenario_is_refused(load, text, complaint):
    with pytest.raises(stepwire.InputError, match=complaint):
        load(text)


def test_overrides_set_nested_keys_and_list_items(load):
    scenario = load(GRAPH, {"fabric.links.1.rate": "50 Gb/s", "scale.time": 20, "workload.steps[0]": "{compute: 2 s}"})
    assert scenario.fabric.links[1].properties.rate_bps == 50e9
    assert scenario.settings.scale.time == 20
    assert scenario.plan.tasks[0].duration_s == 2


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("fabric.links.0.rate", "7", r"--set: fabric.links\[0\].rate: .* no unit"),
        ("fabric.links.2.rate", "7 Gb/s", "from 0 to 1"),
        ("fabric.kind.x", "1", "no keys inside"),
        ("scael.time", "1", '--set: scael: unknown key; did you mean "scale"'),
    ],
)
def test_a_wrong_override_is_blamed_on_the_flag(load, key, value, message):
    with pytest.raises(stepwire.InputError, match=message):
        load(GRAPH, CommandLineOverrides({key: value}))


PROGRAMS = {"diloco", "script-llama", "script-pipeline", "script-tensor-parallel"}  # loading these runs them


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(examples().keys() - PROGRAMS | {"script-tensor-parallel"}))  # one will do
def test_a_resolved_scenario_reads_back_the_same(load, name):
    scenario = stepwire.load(name)
    assert load(scenario.to_yaml()).settings == scenario.settings


@cache
def resolved(name):
    return yaml.safe_load(stepwire.load(name).to_yaml())


def places(data, key=()):
    items = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    return [inner for name, value in items for inner in [(*key, name), *places(value, (*key, name))]]


JUNK = st.sampled_from(
    [None, [], {}, [[]], {"kind": []}, [{}], "", "x", 0, -1, 1e300, True, "0 s", "1 B", "inf", "9" * 30]
)


@pytest.mark.slow
@given(st.data(), st.sampled_from([name for name in examples() if name not in PROGRAMS]), JUNK)
def test_junk_anywhere_is_either_accepted_or_explained(data, name, junk):
    given_data = deepcopy(resolved(name))
    *path, last = data.draw(st.sampled_from(places(given_data)))
    parent = given_data
    for step in path:
        parent = parent[step]
    parent[last] = junk
    try:
        outcome = stepwire.load(given_data).ranks > 0
    except stepwire.InputError as error:
        outcome = str(error).startswith("scenario: ")
    assert outcome


def test_an_override_from_python_is_explained_in_its_own_terms():
    with pytest.raises(stepwire.InputError, match=r'^overrides: fabric.nic.rate: .*write it like "400 Gb/s"$'):
        stepwire.load("incast", {"fabric.nic.rate": 400e9})


def test_a_loaded_scenario_takes_overrides_and_stays_as_it_was():
    first = stepwire.load("ring-all-reduce")
    second = stepwire.load(first, {"fabric.servers": 8})
    assert (first.ranks, second.ranks, second.name) == (8, 16, "ring-all-reduce")


def test_an_empty_kind_is_missing():
    with pytest.raises(stepwire.InputError, match=r"fabric\.kind: missing; write it like"):
        stepwire.load("incast", {"fabric.kind": None})
