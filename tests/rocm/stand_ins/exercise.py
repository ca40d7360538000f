"""Checks ltgemm's values on each GPU, and prints as JSON how they were computed."""

import argparse
import ctypes
import json
from pathlib import Path

import numpy as np

import ltgemm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--shape", type=int, nargs=3, default=(17, 66, 5), help="of the int8 product")
parser.add_argument("--load", nargs="+", default=[], help="libraries that the process has first")
parser.add_argument("--fail-first", action="store_true", help="leave a HIP error unread")
options = parser.parse_args()


def loaded_libraries():
    lines = Path("/proc/self/maps").read_text(encoding="utf-8").splitlines()
    paths = {line.split(maxsplit=5)[-1] for line in lines}
    return sorted(
        path for path in paths if Path(path).name.startswith(("libamdhip", "libhip", "libroc"))
    )


def runtime():
    return ctypes.CDLL(next(path for path in loaded_libraries() if "libamdhip64" in path))


for library in options.load:
    ctypes.CDLL(library)

rng = np.random.default_rng(1)
m, k, n = options.shape
a = rng.integers(-128, 128, (m, k), np.int8)
b = rng.integers(-128, 128, (k, n), np.int8)
x, y, bias = (rng.integers(-4, 4, shape).astype("f2") for shape in [(9, 16), (16, 24), 24])

report = ltgemm._native.Report()
count = ltgemm._native.library().ltgemm_device_count(report)
seen = {"routes": [], "reasons": [], "last_errors": [], "why_no_device": report.text or None}
for device in range(count):
    if options.fail_first:
        runtime().hipSetDevice(-1)
    on = {"device": device}
    for order in "CF":
        assert (ltgemm.lt_gemm(x, y.copy(order), bias=bias, **on) == x @ y + bias).all()
        assert (ltgemm.int_mm(a, b.copy(order), **on) == a.astype("i8") @ b).all()
    seen["routes"].append(ltgemm.last_route().name)
    seen["reasons"].append(ltgemm.last_route().reason)
    seen["last_errors"].append(runtime().hipGetLastError())
print(json.dumps(seen | {"loaded": loaded_libraries()}))
