import errno
import struct
from types import SimpleNamespace

import pytest

import stepwire
from stepwire.emulator.links.netlink import open_netlink, root_qdiscs

NLMSG_ERROR, NLMSG_DONE = 2, 3


@pytest.mark.parametrize("kind", [NLMSG_ERROR, NLMSG_DONE])
def test_an_error_from_the_kernel_is_not_read_as_no_drops(kind):
    reply = struct.pack("IHHIIi16x", 36, kind, 0, 1, 0, -errno.EPERM)
    with pytest.raises(stepwire.RunError, match="Operation not permitted"):
        root_qdiscs(SimpleNamespace(send=len, recv=lambda _: reply))


def test_a_real_dump_ends_without_an_error():
    with open_netlink() as netlink:
        assert all(qdisc.sent_bytes >= 0 for qdisc in root_qdiscs(netlink).values())
