# %% [markdown]
# # How many wavelengths does a job at two sites need?
# Each `# %%` is a cell for Jupyter, through Jupytext, or for VS Code. It also runs as a plain script, and needs pandas.

# %%
import pandas as pd

import stepwire

site = {
    "kind": "rail",
    "gpu": "h100",
    "servers": 32,
    "gpus_per_server": 8,
    "nic": {"rate": "400 Gb/s", "delay": "1 us"},
}
job = {"kind": "llm", "model": "llama-3.1-70b", "global_batch": 512, "zero": 1}
job |= {"parallel": {"tp": 8, "pp": 4, "dp": 16}, "placement": ["tp", "pp", "dp"]}
long_haul = {"distance": "100 km", "transceiver": "800ZR"}
one_site = {"fabric": site | {"servers": 64}, "workload": job}
two_sites = {"fabric": {"kind": "sites", "sites": 2, "site": site, "long_haul": long_haul}, "workload": job}
two_sites["nccl"] = "tuned"  # with NCCL's default buffers, no number of wavelengths is enough
wavelengths = "fabric.long_haul.wavelengths"

# %% The slowdown against one site, and what each number of wavelengths costs
points = pd.DataFrame(stepwire.sweep(two_sites, {wavelengths: "2..16:x2"}, predict=True, baseline=one_site))
print(points[[wavelengths, "best_s", "predicted_slowdown", "cost_usd", "power_w"]].to_string())

# %% The fewest that stay within 5% of one site
found = stepwire.search(
    two_sites, vary={wavelengths: range(4, 9)}, minimise=wavelengths, within="5%", baseline=one_site
)
print(fewest := found[0][wavelengths], "wavelengths are enough")

# %% What it would take to emulate that. `stepwire.run(chosen, fold=True, engine="virtual")` does it
chosen = stepwire.load(two_sites, {wavelengths: fewest})
print(pd.json_normalize(stepwire.check(chosen, fold=True, engine="virtual"))[["ranks", "wall_time_s", "memory_bytes"]])
