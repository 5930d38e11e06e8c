"""Long-running commands, and terminals to run them on."""

import contextlib
import os
import pty
import signal
import subprocess
import sysconfig
import threading

from tests.support.waiting import until


def environment(**settings):
    """Has `moorline` on its PATH, as a user's shell does."""
    return os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]), **settings}


class Running:
    """A process whose output is gathered as it comes. On a terminal, stderr is part of `out`."""

    def __init__(self, command, *, terminal=False, **settings):
        self.out = self.err = ""
        self._keyboard, screen = pty.openpty() if terminal else (None, subprocess.PIPE)
        self.process = subprocess.Popen(
            command,
            stdin=screen if terminal else subprocess.DEVNULL,
            stdout=screen,
            stderr=screen,
            start_new_session=True,
            preexec_fn=self._prepare,
            **settings,
        )
        if terminal:
            os.close(screen)
        pipes = {"out": self.process.stdout, "err": self.process.stderr}
        sources = {"out": self._keyboard} if terminal else {name: pipe.fileno() for name, pipe in pipes.items()}
        self._readers = [threading.Thread(target=self._gather, args=each, daemon=True) for each in sources.items()]
        for reader in self._readers:
            reader.start()

    def _prepare(self):
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background would hand down SIG_IGN
        if self._keyboard is not None:
            os.close(os.open(os.ttyname(0), os.O_RDWR))  # makes it the session's own terminal

    def _gather(self, name, source):
        with contextlib.suppress(OSError):  # how a terminal says that the other side has closed
            while data := os.read(source, 1 << 16):
                setattr(self, name, getattr(self, name) + data.decode(errors="replace"))

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def shows(self, *texts):
        """Waits for any of them."""

        def shown():
            ended = self.process.poll() is not None and not any(reader.is_alive() for reader in self._readers)
            found = any(text in self.out + self.err for text in texts)
            assert found or not ended, f"it ended without {texts}:\n{self.out}{self.err}"
            return found

        try:
            until(shown)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.out}{self.err}") from None

    def ended(self):
        self.process.wait(60)
        for reader in self._readers:
            reader.join(60)
        return self.process.returncode

    def interrupted(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.ended()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL if self._keyboard is not None else signal.SIGTERM)
        self.ended()
        self.process.__exit__(None, None, None)
        if self._keyboard is not None:
            os.close(self._keyboard)
