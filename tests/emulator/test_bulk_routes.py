"""Routes that are found many at once are those that `Fabric.route` gives."""

import numpy as np
import pytest

import stepwire
from stepwire.emulator.fabrics.bulk_routes import routes_between
from stepwire.emulator.graph.hop_arrays import NO_HOP
from tests.support.design_cases import h100s, two_sites

_SMALL_SWITCHES = {"radix": 16, "servers_per_leaf": 1}
_FABRICS = {
    "rails": h100s(32),
    "rails with spines": h100s(32, spines=3),
    "rails with spines and PXN": h100s(32, spines=3, pxn=True),
    "rails with shared NICs": h100s(32, spines=2, nics_per_server=2),
    "rails with shared NICs and no spines": h100s(32, nics_per_server=4),
    "servers of one GPU": h100s(96, gpus_per_server=1),
    "one leaf": h100s(16, "clos"),
    "two tiers": h100s(64, "clos", **_SMALL_SWITCHES),
    "three tiers": h100s(160, "clos", tiers=3, **_SMALL_SWITCHES),
    "three oversubscribed tiers": h100s(160, "clos", tiers=3, radix=12, oversubscription=2),
    "rail-optimised": h100s(192, "clos", tiers=3, radix=16, rail_optimised=True),
    "rail-optimised with shared NICs": h100s(96, "clos", radix=16, rail_optimised=True, nics_per_server=2),
    "circuits": h100s(32, "ocs", ocs={"switch_time": "1 ms"}),
    "sites": two_sites(h100s(32, "clos", **_SMALL_SWITCHES), distance="80 km", wavelengths=3),
    "sites with circuits": two_sites(h100s(16, "ocs", ocs={"switch_time": "1 ms"})),
}


@pytest.mark.parametrize("hashed", [True, False])
@pytest.mark.parametrize("name", _FABRICS)
def test_every_pair_has_its_own_route(name, hashed):
    workload = {"kind": "flows", "flows": [{"src": 0, "dst": 1, "size": "1 MB"}]}
    fabric = stepwire.load({"fabric": _FABRICS[name], "workload": workload, "seed": 3}).fabric
    src, dst = np.nonzero(~np.eye(fabric.gpus, dtype=bool))
    one_at_a_time = (fabric if hashed else fabric.without_ecmp).route

    rows = routes_between(fabric, src, dst, hashed).tolist()

    for row, pair in zip(rows, zip(src.tolist(), dst.tolist(), strict=True), strict=True):
        route = one_at_a_time(*pair)
        assert row == [*route, *[NO_HOP] * (len(row) - len(route))], pair
