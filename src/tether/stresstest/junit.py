"""JUnit XML, which `tether replay` and `tether gate` write for a CI system."""

import contextlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from tether.errors import InputError
from tether.store.files import check_output, write_output

Tag = Literal["failure", "error", "skipped"]


class JUnitTest(NamedTuple):
    """One test. Its `tag` is None if it has passed."""

    name: str
    tag: Tag | None
    message: str


class JUnitFile:
    """A JUnit XML file. It reports an error until `finish`, so no earlier pass is left in it."""

    def __init__(self, path: str | os.PathLike[str], suite: str, command: str = "replay") -> None:
        opening = rb"(?s)\W*(\?xml.*?\?>\W*)?testsuite"
        self._path: Path = check_output(path, "--junit", "JUnit XML", opening)
        self._suite, self._command = _for_xml(suite), command
        self._tests, self._tags = bytearray(), Counter[Tag | None]()
        self.fail(f"The {command} did not finish.")

    def add(self, test: JUnitTest) -> None:
        self._tests += self._element(test)
        self._tags[test.tag] += 1

    def finish(self, cautions: Sequence[str]) -> None:
        if cautions:
            output = ElementTree.Element("system-err")
            output.text = "\n".join(map(_for_xml, cautions))
            self._tests += ElementTree.tostring(output)
        self._write(self._tests, self._tags)

    def fail(self, cause: str) -> None:
        self._write(self._element(JUnitTest(self._command, "error", cause)), Counter(["error"]))

    def _element(self, test: JUnitTest) -> bytes:
        case = ElementTree.Element("testcase", classname=self._suite, name=_for_xml(test.name))
        if test.tag:
            ElementTree.SubElement(case, test.tag, message=_for_xml(test.message))
        return bytes(ElementTree.tostring(case))

    def _write(self, tests: bytes | bytearray, tags: Counter[Tag | None]) -> None:
        counts = {"tests": tags.total(), "failures": tags["failure"]}
        counts |= {"errors": tags["error"], "skipped": tags["skipped"]}
        root, figures = ElementTree.Element("testsuites"), {k: str(v) for k, v in counts.items()}
        ElementTree.SubElement(root, "testsuite", figures, name=self._suite).text = "\0"
        head, tail = ElementTree.tostring(root, "utf-8", xml_declaration=True).split(b"\0")
        try:
            write_output(self._path, head + tests + tail, "--junit")
        except BaseException:
            self._path.unlink(missing_ok=True)
            raise


@contextlib.contextmanager
def reporting(
    path: str | os.PathLike[str] | None, suite: str, command: str
) -> Iterator[tuple[JUnitFile | None, list[str]]]:
    """The file, if any, which an error is written to, and the warnings that were shown so far."""
    junit = JUnitFile(path, suite, command) if path else None
    shown, before = list[str](), warnings.showwarning

    def show(message: Warning | str, *rest: Any, **named: Any) -> None:
        shown.append(str(message))
        before(message, *rest, **named)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield junit, shown
    except (Exception, SystemExit) as error:
        if junit:
            with contextlib.suppress(InputError):
                junit.fail(str(error) or repr(error))
        raise


def _for_xml(text: str) -> str:
    return re.sub("[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "?", text)
