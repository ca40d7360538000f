"""Once torch.cuda is imported, make it tell the project's own code of the GPUs in gpus.json.

This is a build's sitecustomize.py, so it uses only the standard library. PyTorch itself still gets
the true answers, since it would otherwise try to use a GPU that is not there.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing it from `typing` would slow the start of every Python.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def answer_for_the_cell(cuda: ModuleType) -> None:
    import json
    from pathlib import Path
    from types import SimpleNamespace

    described = json.loads(Path(__file__).with_name("gpus.json").read_bytes())
    gpus = [SimpleNamespace(**properties) for properties in described]

    def gpu(device: object = None) -> SimpleNamespace:
        if not gpus:
            raise RuntimeError("a CPU cell has no GPU")
        number = str(device).rpartition(":")[2]
        return gpus[int(number) if number.isdigit() else 0]

    answers: dict[str, Callable[..., object]] = {
        "is_available": lambda: bool(gpus),
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_device_properties": gpu,
        "get_device_name": lambda device=None: gpu(device).name,
        "get_device_capability": lambda device=None: (gpu(device).major, gpu(device).minor),
    }
    told: set[str] = set()

    def replace(name: str) -> None:
        original = getattr(cuda, name)

        def function(*arguments: object, **keywords: object) -> object:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if caller.partition(".")[0] == "torch":
                return original(*arguments, **keywords)
            answer = answers[name](*arguments, **keywords)
            if name not in told:
                told.add(name)
                sys.stderr.write(f"gpuwheel: torch.cuda.{name}() is {answer} in this cell\n")
            return answer

        function.__name__ = name
        function.__wrapped__ = original  # type: ignore[attr-defined]
        setattr(cuda, name, function)

    for name in answers:
        replace(name)


class TorchCudaFinder:
    """Finds no module of its own, but sees to it that torch.cuda is changed once it has run."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "torch.cuda":
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        spec = find_spec(name)
        if spec and spec.loader:
            run_module = spec.loader.exec_module

            def run_and_change(module: ModuleType) -> None:
                run_module(module)
                answer_for_the_cell(module)

            spec.loader.exec_module = run_and_change  # type: ignore[method-assign]
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, TorchCudaFinder())
