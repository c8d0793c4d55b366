"""The process that runs a lesson for the page, and reports each output as an event.

The lesson runs outside the server, so that it can redirect stdout, be cancelled, or crash.
Requests on stdin and events on stdout are lines of JSON.
"""

import base64
import inspect
import io
import json
import os
import queue
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from pmlfit.course import lesson as lesson_module
from pmlfit.course.live.controls import build_control
from pmlfit.course.runner import LessonRunner
from pmlfit.course.setting_validators import get_rules

MONITORING_TOOL_ID = 4  # 0, 1, 2 and 5 are reserved for debuggers, coverage and the like


class Worker:
    """Runs `script` once for each request. A new request cancels the run in progress."""

    def __init__(self, script: Path) -> None:
        self._runner = LessonRunner(script)
        self._requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._run_id = None
        # Take the pipes for the protocol, out of reach of the lesson's own input and output.
        self._request_stream = os.fdopen(os.dup(0), encoding="utf-8")
        self._event_stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        lesson_module.observers.append(self)
        sys.monitoring.use_tool_id(MONITORING_TOOL_ID, "pmlfit serve")
        sys.monitoring.register_callback(
            MONITORING_TOOL_ID, sys.monitoring.events.LINE, self._cancel_if_superseded
        )

    def serve_requests(self) -> None:
        """Run the lesson for each request, until stdin closes."""
        threading.Thread(target=self._read_requests, daemon=True).start()
        while True:
            request = self._requests.get()
            sys.monitoring.set_events(MONITORING_TOOL_ID, 0)
            if not self._requests.empty():
                continue
            self._run_id = request["id"]
            stdout = _EventWriter(self, "text")
            stderr = _EventWriter(self, "error")
            with redirect_stdout(stdout), redirect_stderr(stderr):
                exit_code = self._runner.run(request["arguments"])
                stderr.flush()
            source_files = sorted(map(str, self._runner.source_files))
            self.send_event("done", is_failed=bool(exit_code), source_files=source_files)

    def _read_requests(self) -> None:
        for line in self._request_stream:
            self._requests.put(json.loads(line))
            sys.monitoring.set_events(MONITORING_TOOL_ID, sys.monitoring.events.LINE)
        os._exit(0)  # the server has gone, and the lesson may be in an endless loop

    def _cancel_if_superseded(self, code: CodeType, line: int) -> object:
        """Interrupt only between the script's own lines, where no library is mid-update."""
        if code.co_filename != str(self._runner.script):
            return sys.monitoring.DISABLE
        sys.monitoring.set_events(MONITORING_TOOL_ID, 0)
        if not self._requests.empty():
            raise KeyboardInterrupt
        return None

    def send_event(self, kind: str, **fields: Any) -> None:
        """Send an event, with the line of the script's top level that is running, or 0."""
        line = 0
        frame: FrameType | None = inspect.currentframe()
        while frame is not None:
            if frame.f_code.co_filename == str(self._runner.script):
                line = frame.f_lineno
            frame = frame.f_back
        event = {"id": self._run_id, "kind": kind, "line": line, **fields}
        print(json.dumps(event), file=self._event_stream, flush=True)

    def on_settings(self, lesson: lesson_module.Lesson) -> None:
        rules = get_rules(lesson.name)
        controls = [
            build_control(name, default, lesson.comments.get(name, ""), rules.get(name))
            for name, default in lesson.defaults.items()
        ]
        self.send_event("settings", controls=list(map(asdict, controls)))

    def on_figure(self, path: Path) -> None:
        self.send_event("figure", name=path.name, data=base64.b64encode(path.read_bytes()).decode())


class _EventWriter(io.TextIOBase):
    """A line-buffered text stream whose lines become events of one kind."""

    def __init__(self, worker: Worker, kind: str) -> None:
        self._worker = worker
        self._kind = kind
        self._buffer = ""

    def write(self, text: str) -> int:
        self._buffer += text
        if text.endswith("\n"):
            self.flush()
        return len(text)

    def flush(self) -> None:
        if self._buffer:
            self._worker.send_event(self._kind, text=self._buffer)
            self._buffer = ""


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):  # Ctrl-C reaches the server's children too
        Worker(Path(sys.argv[1])).serve_requests()
