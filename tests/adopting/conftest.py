"""What `init` writes for ROCm depends on the machine, and the tests' results must not."""

import pytest


@pytest.fixture(autouse=True)
def _machine_with_an_engine(monkeypatch):
    monkeypatch.setattr("gpuwheel.cli.init.ENGINE_NAMES", ["sh"])
