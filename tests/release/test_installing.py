"""Real pip and uv end with the right wheel and its PyTorch, by the page and by the selector."""

import importlib.metadata
import zipfile

import pytest
from served_index import PYTHON, UserEnvironment, page_answers, served_release

INSTALLERS = ["pip", "uv pip"]
pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with served_release(tmp_path_factory.mktemp("served")) as release:
        yield release


@pytest.fixture
def user(served, tmp_path):
    return UserEnvironment(tmp_path, served.pypi.url)


# Each has what the visitor chooses, and then the wheel and the PyTorch that they must get.
VISITS = [
    ("gpu=H100&torch=2.9", "cu130.torch2.9", "cu130"),
    ("gpu=H100&torch=2.9&driver=570", "cu128.torch2.9", "cu128"),
    ("gpu=MI300X", "rocm6.4.torch2.9", "rocm6.4"),
    ("gpu=H100&torch=nightly", "cu130.torchnightly20260915", "nightly"),
]


@pytest.mark.system
def test_the_pages_command_installs_the_wheel_and_its_pytorch(served, tmp_path):
    for installer in ("pip", "uv"):
        queries = [f"{query}&python={PYTHON}&installer={installer}" for query, _, _ in VISITS]
        answers = page_answers(served.url, queries, served.directory)
        # After the first command, each finds a wheel and a PyTorch that it must replace.
        (tmp_path / installer).mkdir()
        user = UserEnvironment(tmp_path / installer, served.pypi.url)
        for answer, (_, label, torch) in zip(answers, VISITS, strict=True):
            user.run(next(text for tag, text in answer if tag == "pre"))
            assert user.origins("demo", "torch", "numpy") == (label, torch, "pypi")


def test_plain_pip_install_gets_the_wheel_of_each_forced_gpu(served, tmp_path):
    """The two share pip's cache, which must not hand the first one's wheel to the second."""
    for gpu, label, torch in [
        ("V100", "cu128.torch2.9", "cu128"),
        ("GeForce RTX 5090", "cu130.torch2.11", "cu130"),
    ]:
        (tmp_path / label).mkdir()
        user = UserEnvironment(tmp_path / label, served.pypi.url, cache=tmp_path / "cache")
        user.run("pip install demo", GPUWHEEL_INSTALL_GPU=gpu)
        assert user.origins("demo", "torch") == (label, torch)
    assert list(tmp_path.glob("cache/pip/wheels/**/demo-1.0-*.whl"))
    user.run("pip check")

    site = user.prefix / f"lib/python{PYTHON}/site-packages"
    (installed,) = importlib.metadata.distributions(name="demo", path=[str(site)])
    assert (installed.version, installed.requires[-1]) == ("1.0", "torch===2.11.0")
    assert all(file.locate().exists() for file in installed.files)


def test_uv_keeps_a_choice_for_each_setting(served, user):
    install = f"uv pip install {served.selector}"
    user.run(f"{install} -C gpu=7.0")
    assert user.origins("demo", "torch") == ("cu128.torch2.9", "cu128")
    user.run(f"uv pip uninstall demo torch && {install} -C gpu=sm_120")
    assert user.origins("demo", "torch") == ("cu130.torch2.11", "cu130")


def test_a_lock_from_another_machine_keeps_its_pytorch_with_its_wheel(user):
    project = f'name = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"'
    (user.directory / "pyproject.toml").write_text(f'[project]\n{project}\ndependencies = ["demo"]')
    user.run("uv lock --no-cache", GPUWHEEL_INSTALL_GPU="V100")
    sync = "uv sync --no-cache --active --locked"
    status, output = user.attempt(sync, GPUWHEEL_INSTALL_GPU="RTX 5090")
    assert status != 0
    assert "is for PyTorch 2.9.1+cu130, but you have PyTorch 2.9.1" in output
    user.run(sync, GPUWHEEL_INSTALL_GPU="H100")
    assert user.origins("demo", "torch") == ("cu128.torch2.9", "cu128")


@pytest.mark.parametrize("installer", INSTALLERS)
def test_an_installed_pytorch_stays_and_decides(served, user, installer):
    user.run(f"uv pip install torch --default-index {served.pytorch.url}/cu130")
    user.run(f"{installer} install demo", GPUWHEEL_INSTALL_GPU="H100")
    assert user.origins("demo", "torch") == ("cu130.torch2.9", "cu130")


@pytest.mark.parametrize("installer", [pytest.param("pip", marks=pytest.mark.slow), "uv pip"])
def test_a_pytorch_that_pypi_lacks_is_refused_with_a_command_that_works(user, installer):
    status, output = user.attempt(f"{installer} install demo", GPUWHEEL_INSTALL_GPU="MI300X")
    assert status != 0
    assert "is for PyTorch 2.9.1+rocm6.4, which PyPI does not have" in output
    assert "Traceback" not in output
    command = output.partition("This installs both: ")[2].partition(" has the command")[0]
    assert command.startswith(f"{installer} install")
    user.run(command.rpartition(" ")[0])
    assert user.origins("demo", "torch") == ("rocm6.4.torch2.9", "rocm6.4")


@pytest.mark.slow
def test_pip_wheel_gives_a_wheel_that_can_be_installed_later(user):
    user.run("pip wheel --no-deps demo", GPUWHEEL_INSTALL_LABEL="cu128")
    (built,) = user.directory.glob("*.whl")
    assert built.name == "demo-1.0-py3-none-manylinux_2_17_x86_64.whl"
    with zipfile.ZipFile(built) as archive:
        assert archive.read("demo/__init__.py") == b"ORIGIN = 'cu128.torch2.9'\n"
