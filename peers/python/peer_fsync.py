"""The disk's floor: one writer, a 4 KiB write and a sync per operation."""

import os
import time

import common

BLOCK, BLOCKS = os.urandom(4096), 1024
overwrite = common.arg("mode", "append") == "overwrite"
fd = os.open(os.path.join(common.PARAMS["dir"], "log"), os.O_CREAT | os.O_WRONLY)
if overwrite:
    for _ in range(BLOCKS):
        os.write(fd, BLOCK)
os.fsync(fd)

latency: list[float] = []
span = common.Span()
while (began := time.perf_counter()) < span.wall + common.arg("seconds", 1.0):
    os.pwrite(fd, BLOCK, 4096 * (len(latency) % BLOCKS if overwrite else len(latency)))
    (os.fdatasync if overwrite else os.fsync)(fd)
    latency.append(time.perf_counter() - began)
common.report("fsync", len(latency), span.stop(), latency)
