"""Clocks, memory gauges and tables for the benchmarks. Import this before NumPy. Memory is read from Linux's /proc."""

import argparse
import multiprocessing
import os
import platform
import signal
import time
import warnings
from importlib.metadata import version
from pathlib import Path

# Where these are set, they hold OpenBLAS to slower kernels than the processor has.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
warnings.simplefilter("ignore")  # the peers' advice, and our notes on tiny groups, would break up the tables

MB = 1e6


def command_line(description, *, filtered=True):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if filtered:
        parser.add_argument("filter", nargs="?", default="", help="run only the cases whose name contains this")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the sizes; use 0.02 for a quick trial")
    return parser


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best_of(*calls, seconds=1.0, least=3):
    """Each call's best time and last result, over rounds in which they take turns."""
    best, rounds, stop = [float("inf")] * len(calls), 0, time.perf_counter() + seconds
    while rounds < least or time.perf_counter() < stop:
        times, results = zip(*map(timed, calls), strict=True)
        best, rounds = list(map(min, best, times)), rounds + 1
    return best, results


def _status(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def peak_memory():
    return _status("VmHWM")


def with_extra_memory(call):
    """The call's result, and how far it raised the resident memory at its peak."""
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before = _status("VmRSS")
    return call(), peak_memory() - before


def end_process_after(seconds):
    """The alarm's default action stops even compiled code. 0 calls it off."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _answer(pipe, function, arguments):
    try:
        pipe.send(function(*arguments))
    except Exception as error:
        pipe.send(ChildProcessError(f"{type(error).__name__}: {error}"))


def in_new_process(function, *arguments, method="spawn"):
    """`function(*arguments)`, with no memory left over from earlier calls. ChildProcessError if it fails."""
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(theirs, function, arguments))
    process.start()
    theirs.close()
    try:
        answer = ours.recv()
    except EOFError:
        process.join()
        answer = ChildProcessError("over the cap" if process.exitcode == -signal.SIGALRM else "the process died")
    finally:
        process.kill()
        process.join()
    if isinstance(answer, ChildProcessError):
        raise answer
    return answer


def figure(value):
    """Three digits or so, never with an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def ms(seconds):
    return figure(1000 * seconds)


def verdict(met):
    return "yes" if met else "**no**"


def print_machine(scale):
    versions = ", ".join(f"{name} {version(name)}" for name in ("polars", "numpy", "scipy"))
    cores = len(os.sched_getaffinity(0))
    print(f"{platform.machine()}, {cores} cores, Python {platform.python_version()}, {versions}")
    if scale != 1:
        print(f"\nSizes are scaled by {scale:g}; the targets are for the full sizes.")


def print_table(title, header, rows):
    """As Markdown, each row as soon as it is ready; nothing if there is none."""
    for index, row in enumerate(rows):
        if not index:
            print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        print(f"| {' | '.join(map(str, row))} |", flush=True)
