"""Interleaved timing of pmlfit and its peers, and the formatting of a result."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

type Call = Callable[[], Any]

HEADER = (
    "| Job | pmlfit | First call | Fastest peer | Peer's time | Speed-up | Peak memory |\n"
    + "| --- " * 7
    + "|"
)
ROUND_COUNT = 7
MIN_ROUND_SECONDS = 0.2  # a quicker call is repeated, and its median taken
IDLE_SECONDS = 0.25  # idle BLAS threads spin for a while, and would slow the next call


@dataclass
class BenchmarkResult:
    ours: float
    first: float | None
    peer: str
    theirs: float
    memory: str

    def format_row(self, name: str) -> str:
        ratio = self.theirs / self.ours
        first = "" if self.first is None else _format_duration(self.first)
        speed_up = f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.2f}×"
        cells = [
            name,
            _format_duration(self.ours),
            first,
            self.peer,
            _format_duration(self.theirs),
            speed_up,
        ]
        return f"| {' | '.join(cells)} | {self.memory} |"


def _format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


class SelfTimed(NamedTuple):
    """The result of a peer that times itself in another process, without the transfer."""

    seconds: float
    answer: Any


def time_call(call: Call) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    return answer if isinstance(answer, SelfTimed) else (seconds, answer)


def measure_interleaved(calls: dict[str, Call], rounds: int = ROUND_COUNT) -> dict[str, float]:
    """Return each call's median time. The calls alternate, so that other load affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(IDLE_SECONDS)
            samples = [time_call(call)[0]]
            while sum(samples) < MIN_ROUND_SECONDS:
                samples.append(time_call(call)[0])
            times[name].append(median(samples))
    return {name: median(values) for name, values in times.items()}


def compare_with_peers(
    ours: Call,
    peers: dict[str, Call],
    check: Callable[[Any], None],
    size: int,
) -> BenchmarkResult:
    """`check` raises unless our answer agrees with a peer's. `size` is the input's, in bytes."""
    first, answer = time_call(ours)
    check(answer)
    times = measure_interleaved({"ours": ours, **peers})
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    fastest = min(peers, key=times.__getitem__)
    memory = f"+{peak / 1e6:.1f} MB" + f" on {size / 1e6:.0f} MB" * (size >= 1e6)
    return BenchmarkResult(times["ours"], first, fastest, times[fastest], memory)
