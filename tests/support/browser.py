"""Headless Chromium over its DevTools protocol. It can resolve no name, and so reaches only the loopback address."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import signal

import aiohttp

from moorline_cli.local.processes import Child
from tests.support.programs import require
from tests.support.waiting import eventually

_QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server"),
    *("--hide-scrollbars", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)


class Browser:
    def __init__(self, socket):
        self._socket, self._numbers, self._events = socket, itertools.count(1), []

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(folder):
        program = shutil.which("chromium-headless-shell") or "chromium"
        require(program)
        folder.mkdir(parents=True)
        command = [program, *_QUIET, f"--user-data-dir={folder}", "--remote-debugging-port=0"]
        child = Child("chromium", [*command, *["--no-sandbox"] * (os.geteuid() == 0)], folder / "log")
        ports = folder / "DevToolsActivePort"

        async def listening():
            return ports.exists() and "\n" in (text := ports.read_text()) and text.split()[0]

        try:
            port = await child.until(listening)
            async with aiohttp.ClientSession() as session:
                tab = await (await session.put(f"http://127.0.0.1:{port}/json/new")).json()
                async with session.ws_connect(tab["webSocketDebuggerUrl"], max_msg_size=0) as socket:
                    browser = Browser(socket)
                    for domain in ("Log", "Runtime", "Network", "Page"):
                        await browser.send(f"{domain}.enable")
                    yield browser
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.process.pid, signal.SIGKILL)  # it has a session of its own, and many children
            child.process.wait()

    async def send(self, method, **params):
        number = next(self._numbers)
        await self._socket.send_json({"id": number, "method": method, "params": params})
        while (message := await self._socket.receive_json()).get("id") != number:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def heard(self, method):
        return [each["params"] for each in self._events if each["method"] == method]

    async def open(self, url):
        await self._leave(lambda: self.send("Page.navigate", url=url))

    async def follow(self, selector, text=""):
        """Clicks the first link in `selector` that has the text, and waits for the page that it leads to."""
        links = f"[...document.querySelectorAll({json.dumps(selector + ' a')})]"
        link = f"{links}.find(link => link.innerText.includes({json.dumps(text)}))"
        await eventually(lambda: self.value(f"Boolean({link})"))
        await self._leave(lambda: self.value(f"{link}.click()"))

    async def type(self, selector, text):
        field = f"document.querySelector({json.dumps(selector)})"
        await self.value(f"{field}.focus(), {field}.select()")
        await self.send("Input.insertText", text=text)

    async def submit(self, selector, text):
        """Types into a form's field and presses Enter."""
        await self.type(selector, text)
        enter = {"key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"}
        await self._leave(lambda: self.send("Input.dispatchKeyEvent", type="keyDown", **enter))

    async def _leave(self, action):
        loads = len(self.heard("Page.loadEventFired"))
        await action()

        async def has_loaded():
            await self.send("Browser.getVersion")  # events are read only while an answer is awaited
            return len(self.heard("Page.loadEventFired")) > loads

        await eventually(has_loaded)

    async def value(self, expression):
        answer = await self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    async def text(self, selector):
        """As one sees it, on one line."""
        text = await self.value(f"document.querySelector({json.dumps(selector)})?.innerText")
        assert text is not None, f"the page has no {selector}: {await self.value('document.body.innerText')}"
        return " ".join(text.split())

    async def texts(self, selector):
        return await self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(one => one.innerText)")

    async def shows(self, selector, *words):
        async def check():
            text = await self.text(selector)
            assert all(each in text for each in words), text
            return [text]

        return (await eventually(check))[0]

    async def look(self, width, scheme="light", height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        await self.send("Emulation.setDeviceMetricsOverride", **size)
        await self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    async def picture(self, width, scheme="light"):
        """Of the whole page, as a PNG."""
        await self.look(width, scheme)
        await self.look(width, scheme, await self.value("document.body.scrollHeight"))
        return base64.b64decode((await self.send("Page.captureScreenshot"))["data"])
