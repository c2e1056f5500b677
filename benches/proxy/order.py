"""Writes link/order.txt: the functions that valetkey runs, as callgrind sees them."""

import re
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

from agent import Agent
from hops import ROOT, Era, Rig, Transport
from process import BenchmarkError

FUNCTION = re.compile(r"c?fn=\((\d+)\)(?: (.*))?")
# A symbol's hash changes with every build, and callgrind numbers the levels of a recursion.
SUFFIX = re.compile(r"17h[0-9a-f]{16}E.*|'\d+$")
OFTEN = 200


def write_order(rig: Rig) -> None:
    """In groups: what each call runs, what else a plain sidecar runs, and what some set-ups add."""
    plain = trace(rig, "modern", "http", "small") + trace(rig, "legacy", "http", "small")
    others = trace(rig, "modern", "tls", "streamed", spans=True)
    others += trace(rig, "legacy", "stdio", "small")
    often = {name for name, calls in plain.items() if calls >= OFTEN}
    if not often:
        raise BenchmarkError("the binary has no symbols")
    groups = [often, set(plain) - often, set(others) - set(plain)]
    text = "\n\n".join("\n".join(sorted(group)) for group in groups)
    (ROOT / "link/order.txt").write_text(text + "\n")


def trace(rig: Rig, era: Era, transport: Transport, tool: str, spans: bool = False) -> Counter[str]:
    record, wrapper = rig.folder / "callgrind.out", rig.folder / "traced"
    command = ["valgrind", "--tool=callgrind", "--demangle=no", f"--callgrind-out-file={record}"]
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([*command, str(rig.binary)])} "$@"\n')
    wrapper.chmod(0o755)
    with replace(rig, binary=wrapper).valetkey(era, transport, spans=spans) as hop:
        agent = Agent(hop)
        agent.ask(None)
        agent.load(tool, 4, 4)
    return calls_in(record)


def calls_in(record: Path) -> Counter[str]:
    names: dict[str, str] = {}
    calls: Counter[str] = Counter()
    name = ""
    for line in record.read_text().splitlines():
        if function := FUNCTION.match(line):
            name = names.setdefault(function[1], SUFFIX.sub("", function[2] or ""))
            calls[name] += 1
        elif line.startswith("calls="):
            calls[name] += int(line.removeprefix("calls=").split()[0])
    # Rust's own. The C library's are not valetkey's to order.
    own = re.compile(r"(_ZN|_R)[\w$.]+")
    return Counter({name: count for name, count in calls.items() if own.fullmatch(name)})
