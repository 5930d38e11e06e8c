"""The hook's reading of a container's state, which is C of Moorline's own."""

import json
import socketserver
import subprocess
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import ROOT, require


@pytest.fixture(scope="module")
def hook(tmp_path_factory):
    """Runs the hook on a container's state, in a folder where only the sandbox `good` is confirmed.

    A stand-in driver refuses any other. The hook is built to trap on undefined behaviour and on a smashed stack.
    """
    require("cc", install="apt-get install gcc")
    folder, source = tmp_path_factory.mktemp("hook"), next(ROOT.glob("services/**/moorline-hook.c"))
    checks = [
        "-fsanitize=undefined",
        "-fsanitize-undefined-trap-on-error",
        "-fstack-protector-all",
        "-D_FORTIFY_SOURCE=2",
    ]
    subprocess.run(["cc", "-O1", *checks, "-o", folder / "hook", source], check=True)
    (folder / "confirmed").mkdir()
    (folder / "confirmed/good").touch()

    class Refusal(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.read()
            self.wfile.write(b"refused")

    with socketserver.UnixStreamServer(str(folder / "hook.sock"), Refusal) as driver:
        threading.Thread(target=driver.serve_forever).start()
        yield lambda data: subprocess.run(
            [folder / "hook", folder, "claim"], input=data, capture_output=True, timeout=30
        )
        driver.shutdown()


values = st.recursive(
    st.none() | st.integers() | st.text('"\\{}[],: a\n'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\}a'), inner),
    max_leaves=8,
)
SANDBOX_KEYS = ("io.kubernetes.cri.sandbox-id", "io.kubernetes.cri-o.SandboxID")


@settings(max_examples=150)
@given(values, st.sampled_from(SANDBOX_KEYS), st.sampled_from([None, 1]), st.integers(0, 300))
def test_the_hook_reads_any_json_and_fails_cleanly_on_the_rest(hook, noise, key, indent, cut):
    state = {"noise": noise, "nested": {"annotations": {key: "."}}, "annotations": {"x": noise, key: "good"}, "pid": 1}
    data = json.dumps(state, indent=indent).encode()
    assert hook(data).returncode == 0
    broken = hook(data[: min(cut, len(data) - 1)])
    assert broken.returncode == 1 and broken.stderr.startswith(b"moorline: the container's state is")


@pytest.mark.parametrize("sandbox_id", ["", ".", "../confirmed/good", "x" * 200, 7])
def test_the_hook_passes_for_no_id_that_could_name_another_file(hook, sandbox_id):
    result = hook(json.dumps({"annotations": {SANDBOX_KEYS[0]: sandbox_id}}).encode())
    assert (result.returncode, result.stderr) == (
        1,
        b"moorline: the container runtime does not name the container's sandbox\n",
    )


@given(data=st.data())
@settings(max_examples=400)
def test_the_hook_never_crashes_and_passes_only_a_confirmed_sandbox(hook, data):
    key = "io.kubernetes.cri.sandbox-id"
    sandbox = data.draw(st.sampled_from(["good", "other", "", "..", "../confirmed/good", "a" * 200]))
    decoys = {"a": data.draw(st.text('"\\{}[], x', max_size=6)), "b": json.dumps({key: "good"})}
    text = whole = json.dumps({"pid": 1, "bundle": {key: "good"}, "annotations": {key: sandbox} | decoys}).encode()
    if data.draw(st.booleans()):
        place = data.draw(st.integers(0, len(text)))
        text = text[:place] + data.draw(st.binary(max_size=3)) + text[place + data.draw(st.integers(0, 200)) :]
    result = hook(text)
    assert result.returncode in (0, 1)
    if text == whole:
        assert result.returncode == (0 if sandbox == "good" else 1)
