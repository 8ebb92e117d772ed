"""Scenarios of real GPUs, for the tests that share them."""

import stepwire

NIC = {"rate": "400 Gb/s", "delay": "1 us"}


def servers(count, each=8, gpu="h100", **more):
    return {"kind": "rail", "gpu": gpu, "servers": count, "gpus_per_server": each, "nic": NIC, **more}


def call(fabric, op="all_reduce", size="1 GiB", **more):
    return {"fabric": fabric, "workload": {"kind": "collective", "op": op, "size": size, **more}}


def job(fabric, model="llama-3.1-8b", **more):
    return {"fabric": fabric, "workload": {"kind": "llm", "model": model, **more}}


def best_s(scenario, overrides=None):
    return stepwire.predict(stepwire.load(scenario, overrides)).summary["best"]["iteration_time_s"]
