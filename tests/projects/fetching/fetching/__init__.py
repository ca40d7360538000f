import ctypes
from pathlib import Path

twice = ctypes.CDLL(str(Path(__file__).with_name("libfetching.so"))).twice
