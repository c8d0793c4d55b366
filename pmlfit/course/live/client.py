"""The server's handle on the worker process, and the record of each run."""

import base64
import json
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pmlfit.course.cells import Cell, split_cells
from pmlfit.course.live.controls import Control

MAX_TEXT_LENGTH = 20_000  # of one cell; a print in a long loop would otherwise stall the browser


@dataclass
class CellOutput:
    """What one cell has printed and drawn so far."""

    text: str = ""
    figures: dict[str, bytes] = field(default_factory=dict)


@dataclass(eq=False)
class LessonRun:
    """One run of a lesson, which a background thread fills in as the events arrive.

    Attributes
    ----------
    arguments : list of str
    cells : list of Cell
    modification_times : dict
        Of the source files, from before the run read them.
    controls : list of Control or None
        None until the lesson has declared its settings.
    outputs : list of CellOutput
        One for each cell.
    current_cell : int
        The index of the last cell with any output. The cells before it are complete.
    errors : str
        What was written to stderr.
    """

    arguments: list[str]
    cells: list[Cell]
    modification_times: dict[Path, int | None]
    outputs: list[CellOutput]
    controls: list[Control] | None = None
    current_cell: int = 0
    errors: str = ""
    is_done: bool = False
    is_failed: bool = False
    start_time: float = field(default_factory=time.perf_counter)
    seconds: float = 0.0
    event_count: int = 0
    condition: threading.Condition = field(default_factory=threading.Condition)

    def add_event(self, event: dict[str, Any]) -> None:
        """Record one of the worker's events, and wake the threads that wait for it."""
        with self.condition:
            if event.get("line"):
                self.current_cell = sum(cell.first_line <= event["line"] for cell in self.cells) - 1
            output = self.outputs[self.current_cell]
            match event["kind"]:
                case "settings":
                    self.controls = [Control(**fields) for fields in event["controls"]]
                case "text":
                    output.text = _append_text(output.text, event["text"])
                case "error":
                    self.errors = _append_text(self.errors, event["text"])
                case "figure":
                    output.figures[event["name"]] = base64.b64decode(event["data"])
                case "done":
                    for path in map(Path, event.get("source_files", ())):
                        self.modification_times.setdefault(path, _get_modification_time(path))
                    self.seconds = time.perf_counter() - self.start_time
                    self.is_failed = event["is_failed"]
                    self.is_done = True
            self.event_count += 1
            self.condition.notify_all()

    def abort(self, reason: str) -> None:
        """End the run with an error, unless it has already ended."""
        if not self.is_done:
            self.add_event({"kind": "error", "text": reason})
            self.add_event({"kind": "done", "is_failed": True})

    def wait_for_event(self, seen_count: int, timeout: float | None = None) -> int:
        """Wait until there are more than `seen_count` events, and return their number."""
        with self.condition:
            self.condition.wait_for(lambda: self.event_count > seen_count or self.is_done, timeout)
            return self.event_count

    def is_stale(self) -> bool:
        """Return whether a source file has been saved since the run began."""
        with self.condition:
            # A file is briefly absent while an editor replaces it.
            return any(
                _get_modification_time(path) not in (earlier_time, None)
                for path, earlier_time in self.modification_times.items()
            )


def _append_text(text: str, addition: str) -> str:
    text += addition
    return text if len(text) <= MAX_TEXT_LENGTH else "...\n" + text[-MAX_TEXT_LENGTH:]


def _get_modification_time(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


class WorkerClient:
    """Starts the worker for `script`, and restarts it if it has exited."""

    def __init__(self, script: Path) -> None:
        self.script = script
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._run: LessonRun | None = None
        self._run_id = 0

    def start_run(self, arguments: list[str]) -> LessonRun:
        """Cancel the run in progress, and start another with these command-line arguments."""
        with self._lock:
            source_files = self._run.modification_times if self._run else [self.script]
            times = {path: _get_modification_time(path) for path in source_files}
            source = self.script.read_text(encoding="utf-8-sig", errors="replace")
            cells = split_cells(source) or [Cell("", False, "", 1)]
            if self._run:
                self._run.abort("This run was replaced by one from another tab.")
            self._run = LessonRun(arguments, cells, times, [CellOutput() for _ in cells])
            self._run_id += 1
            process = self._process or self._start_process()
            request = {"id": self._run_id, "arguments": arguments}
            print(json.dumps(request), file=process.stdin, flush=True)
            return self._run

    def close(self) -> None:
        """Stop the worker."""
        if process := self._process:
            process.kill()
            process.wait()

    def _start_process(self) -> "subprocess.Popen[str]":
        # -P keeps the working directory off sys.path, as it is for `python SCRIPT`.
        command = [sys.executable, "-P", "-m", "pmlfit.course.live.worker", str(self.script)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8")
        threading.Thread(target=self._read_events, args=[self._process], daemon=True).start()
        return self._process

    def _read_events(self, process: "subprocess.Popen[str]") -> None:
        with process:
            for line in process.stdout or ():
                event = json.loads(line)
                with self._lock:
                    if self._run and event["id"] == self._run_id:
                        self._run.add_event(event)
            with self._lock:
                self._process = None
                if self._run:
                    self._run.abort(
                        f"Python exited with code {process.wait()}, perhaps out of memory. "
                        "Change a setting or save the file to run the lesson again."
                    )
