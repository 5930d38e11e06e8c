"""Drives a running stack of real processes."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from moorline_cli.client import HubClient
from moorline_cli.commands.up.run import bring_up
from moorline_cli.local.stack import Stack
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_common.messages import Empty, Reference
from moorline_simulator.client import SimulatedClient
from tests.support.objects import as_yaml
from tests.support.planning import read
from tests.support.programs import require
from tests.support.waiting import eventually

MOORLINE = [sys.executable, "-m", "moorline_cli"]


def moorline(*arguments, text=None, **settings):
    command = [*MOORLINE, *map(str, arguments)]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=120, **settings)


class Fleet:
    def __init__(self, stack, bus):
        self.stack, self.bus, self.hub = stack, bus, HubClient(bus)

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(folder, *objects, real=None, **settings):
        require("nats-server", install="make nats")
        with Stack.inside(folder) as stack:
            try:
                await bring_up(stack, [("fleet.yaml", as_yaml(*objects))] if objects else [], real or {}, **settings)
                async with Bus.persistent(stack.url) as bus:
                    await bus.up()
                    yield Fleet(stack, bus)
            finally:
                logs = {name: child.log.read_text() for name, child in stack.services.items()}
                for name, child in stack.services.items():
                    child.process.send_signal(signal.SIGCONT)
                    print(f"--- {name}\n{logs[name][-3000:]}")
            assert not [name for name, log in logs.items() if "Traceback" in log], "a service logged an exception"

    async def apply(self, *objects):
        return await self.hub.apply(read(*objects))

    async def delete(self, *pods):
        await self.hub.delete([Reference("Pod", "default", name) for name in pods])

    async def pods(self):
        try:
            return {entry.report.name: entry.report for entry in await self.hub.pods()}
        except Unavailable as error:
            raise AssertionError(error) from None

    async def when(self, condition):
        """The pods, once they meet the condition."""

        async def check():
            pods = await self.pods()
            with contextlib.suppress(KeyError):
                if condition(pods):
                    return [pods]
            raise AssertionError("\n".join(map(str, list(pods.values())[:20])) or "no pods")

        return (await eventually(check))[0]

    async def running_pods(self, count):
        return await self.when(lambda pods: sum(pod.phase == "Running" for pod in pods.values()) == count)

    async def used(self, name, count):
        async def check():
            assert {each.name: each.used for each in await self.hub.subnets()}[name] == count
            return True

        await eventually(check)

    async def command(self, *arguments, text=None):
        return await asyncio.to_thread(moorline, *arguments, "--nats", self.stack.url, text=text)

    async def printed(self, *arguments):
        return json.loads((await self.command(*arguments, "-o", "json")).stdout)

    def cluster(self, name):
        return SimulatedClient.over(self.bus, name)

    def child(self, name):
        return self.stack.nats if name == "nats" else self.stack.services[name]

    def kill(self, name):
        self.child(name).process.kill()
        self.child(name).process.wait()

    def restart(self, name):
        self.child(name).process.terminate()
        self.child(name).process.wait()
        self.child(name).start()

    async def restart_agent(self, cluster):
        """Returns once the new agent answers the hub. It leads its cluster before that."""
        self.restart(f"agent-{cluster}")

        async def answers():
            with contextlib.suppress(Unavailable):
                return await self.bus.call(subjects.ABOUT_AGENT, Empty(), cluster)

        await eventually(answers)

    def pause(self, name):
        self.child(name).process.send_signal(signal.SIGSTOP)

    def resume(self, name):
        self.child(name).process.send_signal(signal.SIGCONT)

    def metrics(self, name):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.stack.address(name)}/metrics", timeout=10) as response:
            families = text_string_to_metric_families(response.read().decode())
            return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
