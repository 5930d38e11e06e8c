"""The table of the host's links, which is kept from the kernel's events."""

import asyncio
import contextlib

from moorline_common.runtime.clock import Clock
from moorline_node_driver.discovery.links import following
from tests.support.namespaces import Namespace, ip, private_network, run
from tests.support.waiting import eventually


@contextlib.asynccontextmanager
async def followed():
    """Yields a function that waits until the table equals a fresh listing, and returns it by name."""
    seen = []

    async def follow():
        async for links in following(Clock()):
            seen.append({link.name: link for link in links})

    async def agrees():
        async with contextlib.aclosing(following(Clock())) as fresh:
            assert seen[-1] == {link.name: link for link in await anext(fresh)}
        return seen[-1]

    task = asyncio.create_task(follow())
    await eventually(lambda: seen)
    try:
        yield lambda: eventually(agrees)
    finally:
        task.cancel()


async def test_the_table_follows_each_kind_of_change():
    with private_network(), Namespace() as pod:
        async with followed() as settled:
            for change in (
                "link add br0 type bridge",
                "link set eth0 master br0",
                "link set eth0 nomaster",
                "address add 10.1.0.1/24 dev eth0",
                "address add 10.1.0.1/25 dev eth0",
                "address add fd00::1/64 dev eth0 nodad",
                "address delete 10.1.0.1/24 dev eth0",
                "link set eth0 mtu 1400",
                "link add link eth0 name child type macvlan",
                "link set child name renamed",
                "address add 10.2.0.1/24 dev renamed",
                f"link set renamed netns {pod.pid}",
                "link set wire master br0",
                "link delete br0",
                "link set wire down",
            ):
                ip(change)
                links = await settled()
            assert links.keys() == {"eth0", "wire"}
            assert (links["eth0"].addresses, links["eth0"].mtu) == (("10.1.0.1/25", "fd00::1/64"), 1400)


async def test_the_links_are_listed_again_when_the_kernel_has_dropped_events():
    with private_network():
        async with followed() as settled:
            flood = [f"link set eth0 mtu {1300 + number % 2}" for number in range(2000)]
            run("ip", "-batch", "-", input="\n".join([*flood, "link add last type bridge"]))
            assert "last" in await settled()
