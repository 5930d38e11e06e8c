"""Follows a page of the manual: types its commands into one shell, and compares what they print with what it shows."""

import re
import subprocess

from tests.support.programs import ROOT

_END = "end of the block"


class Reader:
    def __init__(self, page, environment):
        self.unread = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", page.read_text()))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._shell = subprocess.Popen(["bash", "-e"], cwd=ROOT, env=environment, text=True, **pipes)

    def close(self):
        self._shell.stdin.write("\nkill $(jobs -p) 2>/dev/null\n" * (self._shell.poll() is None))
        self._shell.stdin.close()
        self._shell.wait()
        self._shell.stdout.close()

    def type(self, lines):
        """Returns what the lines print. Each must succeed."""
        self._shell.stdin.write(f"{{ {lines}\n}} </dev/null\necho; echo {_END}\n")
        self._shell.stdin.flush()
        printed = []
        for line in self._shell.stdout:
            if line == f"{_END}\n":
                return "".join(printed)
            printed.append(line)
        raise AssertionError(f"this failed:\n{lines}\n{''.join(printed)[-4000:]}")

    def blocks(self, title):
        """The code of the next section, which has this title, as pairs of language and text."""
        heading = next(iter(self.unread))
        assert title in heading, f"the next section is {heading}"
        return re.findall(r"(?s)```(\w+)\n(.*?)```", self.unread.pop(heading))

    def follow(self, title):
        printed = ""
        for language, text in self.blocks(title):
            if language == "sh":
                printed = self.type(text)
            else:
                assert shows(printed, text), f"the page shows:\n{text}\nbut this was printed:\n{printed}"


def shows(printed, shown):
    """Returns whether the shown lines are among the printed ones, in order. `...` is any text, and spaces may vary."""
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split("..."))) for line in shown.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)
