"""What the readers make of each kernel of cases/kernel_states.cu, as real compilers build it."""

import json
import re

import pytest
from elftools.elf.elffile import ELFFile

from compiling import array, cuda_library, dll, fatbin, hip, llvm
from gpuwheel.backends.cuda import sass
from gpuwheel.backends.rocm import instructions
from gpuwheel.binaries.artifact import read_artifact
from helpers import CASES, CU128, CU130, PROJECTS, ROCM, append_to, copy_project, tool

pytestmark = pytest.mark.toolchain
long = pytest.mark.long

SOURCE = (CASES / "kernel_states.cu").read_text()
NAMES = re.findall(r"^KERNEL\((\w+)\)", SOURCE, flags=re.MULTILINE)
EXCEPTIONS = {
    "traps_in_its_main_loop": "traps-in-loop",
    "always_empty": "empty",
    "always_prints": "prints",
    "always_checks": "checks",
    "always_waits": "real",
}
# Without ROCm's headers and libraries there is no printf and no assert.
BARE_HIP_SOURCE = """
#define KERNEL(name) extern "C" __attribute__((global)) void name(float *out, int n)
#define THREAD __builtin_amdgcn_workitem_id_x()
#ifdef __gfx942__
#define OR_ELSE(stub) out[THREAD] = 42
#else
#define OR_ELSE(stub) stub
#endif
__attribute__((device, noinline)) void fail() { __builtin_trap(); }
__attribute__((device, noinline)) void store(float *out) { out[THREAD] = 42; }
KERNEL(empty_body) { OR_ELSE(); }
KERNEL(traps_at_once) { OR_ELSE(__builtin_trap()); }
KERNEL(traps_in_a_call) { OR_ELSE(fail(); out[0] = n); }
KERNEL(real_fallback) { OR_ELSE(for (int i = 0; i < n; i++) out[i] = out[i] * 1.7f + 0.3f); }
KERNEL(real_with_trap) { if (n < 0) __builtin_trap(); out[THREAD] = out[n] / 1.01f; }
KERNEL(real_with_failing_call) { if (THREAD > n) fail(); out[THREAD] = n / (THREAD + 1234567); }
KERNEL(real_by_atomic) { __atomic_fetch_add((int *)out, 1, __ATOMIC_RELAXED); }
KERNEL(real_by_call) { store(out); }
"""
AMD_TARGETS = "gfx803 gfx906 gfx90a gfx942 gfx1010 gfx1030 gfx1100 gfx1151 gfx1201"


def bodies_by_target(path):
    bodies = {}
    for library in read_artifact(path, kernels=True).libraries:
        for module in (*library.code.modules, *library.code.relocatable):
            for image in module.images:
                assert not image.kernels.unreadable
                bodies.setdefault(str(image.target), {}).update(image.kernels.bodies)
    return bodies


def expected_state(name, target):
    if target.endswith(("90a", "gfx942")) and target != "gfx90a" and not name.startswith("always"):
        return "real"
    return EXCEPTIONS.get(name, name.partition("_")[0])


def assert_states(path, targets, names=NAMES):
    bodies = bodies_by_target(path)
    assert sorted(bodies) == sorted(targets.split())
    for target, kernels in bodies.items():
        states = {name: kernels[name].state for name in names}
        assert states == {name: expected_state(name, target) for name in names}, target
    return bodies


def assert_messages(kernels):
    assert kernels["prints_only"].messages == ("this needs sm_90a\n",)
    assert kernels["traps_in_a_call"].messages == ("line %d has no device code\n",)
    assert '!"this needs another GPU"' in kernels["traps_by_assert"].messages


def test_sass_and_ptx(tmp_path):
    targets = "sm_75 compute_75 sm_90 sm_90a compute_90a sm_120"
    bodies = assert_states(fatbin(tmp_path / "a.fatbin", targets, source=SOURCE), targets)
    for target in ("sm_75", "compute_75", "sm_90", "sm_120"):
        assert_messages(bodies[target])


@long
@pytest.mark.parametrize(
    ("cell_id", "targets"),
    [
        (CU128, "sm_50 sm_52 compute_52 sm_60 sm_61 sm_70 sm_80 sm_86 sm_89 sm_90 sm_101"),
        (CU130, "sm_80 sm_87 sm_100 sm_103 sm_110 sm_120f sm_121 compute_120"),
    ],
)
def test_every_generation(tmp_path, cell_id, targets):
    path = fatbin(tmp_path / "a.fatbin", targets, source=SOURCE, cell_id=cell_id)
    for kernels in assert_states(path, targets).values():
        assert_messages(kernels)


@long
@pytest.mark.parametrize("mode", ["speed", "size", "none"])
def test_each_compression(tmp_path, mode):
    flags = ["-Xfatbin=-compress-all"] if mode != "none" else []
    targets = "sm_80 compute_80"
    path = fatbin(tmp_path / "a.fatbin", targets, *flags, f"--compress-mode={mode}", source=SOURCE)
    assert_states(path, targets)


@long
@pytest.mark.parametrize(("cell_id", "target"), [(CU128, "sm_61"), (CU130, "sm_90")])
def test_relocatable_code(tmp_path, cell_id, target):
    options = {"source": SOURCE, "cell_id": cell_id}
    unlinked = fatbin(tmp_path / "a.cubin", target, "-rdc=true", **options)
    assert_messages(assert_states(unlinked, target)[target])
    linked = cuda_library(tmp_path / "a.so", separate=[target], sources=[SOURCE], cell_id=cell_id)
    assert_messages(assert_states(linked, target)[target])


@long
def test_a_function_of_another_object_may_do_anything(tmp_path):
    source = '__device__ void far(int *);\nextern "C" __global__ void near(int *out) { far(out); }'
    path = fatbin(tmp_path / "a.fatbin", "9.0+PTX", "-rdc=true", source=source)
    states = {target: each["near"].state for target, each in bodies_by_target(path).items()}
    assert states == {"sm_90": "real", "compute_90": "real"}


@long
def test_debug_code_is_never_taken_for_dead(tmp_path):
    path = fatbin(tmp_path / "a.fatbin", "9.0+PTX", "-G", source=SOURCE)
    for kernels in bodies_by_target(path).values():
        assert {kernels[name].state for name in NAMES if name.startswith("real")} == {"real"}
        assert kernels["traps_by_assert"].state == "traps"
        assert kernels["empty_body"].state == "empty"


@long
def test_in_a_dll(tmp_path):
    code = fatbin(tmp_path / "a.fatbin", "sm_90", "-Xfatbin=-compress-all", source=SOURCE)
    assert_states(dll(tmp_path / "a.dll", array("a", code.read_bytes(), ".nv_fatb")), "sm_90")


@long
@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_amd_bundles(tmp_path, flags):
    path = hip(tmp_path / "a.co", AMD_TARGETS, *flags, source=BARE_HIP_SOURCE)
    assert_states(path, AMD_TARGETS, re.findall(r"^KERNEL\((\w+)\)", BARE_HIP_SOURCE, re.MULTILINE))


@long
@pytest.mark.parametrize("target", AMD_TARGETS.split())
def test_amd_instructions_start_where_llvm_says(tmp_path, target):
    path = hip(tmp_path / "a.hsaco", target, "--no-gpu-bundle-output", source=BARE_HIP_SOURCE)
    listing = llvm("llvm-objdump", "--disassemble", path)
    encodings = re.findall(r"// [0-9A-F]{12}:((?: [0-9A-F]{8})+)", listing)
    words = [[int(word, 16) for word in encoding.split()] for encoding in encodings]
    code = b"".join(word.to_bytes(4, "little") for instruction in words for word in instruction)
    decoded = instructions.instructions_in(code, instructions.generation_of(target))
    assert len(words) > 100
    assert [first for _, first, _, _ in decoded] == [instruction[0] for instruction in words]


class NoReferences:
    def in_code(self, offset):
        return None

    def in_address_bank(self, offset):
        return None


@long
@pytest.mark.parametrize("number", [52, 61, 70, 86, 90, 100, 120])
def test_sass_is_decoded_as_nvdisasm_does(tmp_path, number):
    path = fatbin(tmp_path / "a.cubin", f"sm_{number}", source=SOURCE, cell_id=CU128)
    listing = tool("cuobjdump", "-sass", path, cell_id=CU128)  # It runs nvdisasm.
    kinds = dict.fromkeys(["ST", "STG", "ATOM", "ATOMG", "RED", "REDG"], "store")
    kinds |= {"BRA": "jump", "EXIT": "exit", "RET": "return", "BPT": "trap"}
    encoding = sass.encoding_of(number)
    compared = 0
    with path.open("rb") as file:
        elf = ELFFile(file)
        for function in listing.split("Function : ")[1:]:
            name, _, text = function.partition("\n")
            code = encoding(elf.get_section_by_name(f".text.{name}").data(), [0], NoReferences())
            pattern = r"/\*([0-9a-f]{4})\*/[\s{]+(@!?P\w )?\s*([A-Z0-9]+)(.*)"
            for offset, predicate, mnemonic, operands in re.findall(pattern, text):
                address = int(offset, 16) // encoding.instruction_bytes
                step = code.next_step(address)
                if mnemonic not in kinds:
                    assert step.address != address or step.kind != "trap", (name, offset)
                    continue
                assert (step.address, step.kind) == (address, kinds[mnemonic]), (name, offset)
                if mnemonic == "BRA":
                    target = int(re.search(r"0x([0-9a-f]+)", operands)[1], 16)
                    assert step.target * encoding.instruction_bytes == target, (name, offset)
                    assert step.is_conditional or not predicate, (name, offset)
                compared += 1
    assert compared > 100


@pytest.mark.slow
@pytest.mark.engine
def test_hipcc_builds_what_the_names_say(tmp_path, monkeypatch, write_matrix, gpuwheel):
    project = copy_project(PROJECTS / "duo", tmp_path / "duo")
    monkeypatch.chdir(project)
    append_to(
        project / "fill.cu", f'#undef NDEBUG\n#pragma clang diagnostic ignored "-Wall"\n{SOURCE}'
    )
    targets = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"]
    matrix = f"""
        [project]
        libraries = []
        cmake = {{ DUO_BACKEND = "hip", DUO_HIP_ARCH = "{";".join(targets)}" }}
        [[build]]
        rocm = "6.4"
        targets = {json.dumps(targets)}
        toolchain = "debian:sid"
    """
    write_matrix(matrix, project)
    result = gpuwheel("build", "--engine=docker", "--json", "--no-sdist", "--no-guards")
    assert result.status == 0, result.text

    names = [name for name in NAMES if name != "traps_in_its_main_loop"]
    (built,) = (project / "wheelhouse" / ROCM).glob("*.whl")
    for target, kernels in bodies_by_target(built).items():
        for name in names:
            # On AMD's GPUs, a kernel that can leave early always counts as one that checks.
            state = kernels[name].state.replace("checks", "traps")
            assert state == expected_state(name, target).replace("checks", "traps"), (target, name)

    findings = [each for each in result.findings() if each["code"].startswith("kernel-")]
    assert {tuple(each["gpus"]) for each in findings} == {
        ("gfx90a", "gfx1030", "gfx1100", "gfx1201")
    }
    messages = " ".join(each["message"] for each in findings)
    dead = {name for name in names if name.startswith(("empty", "traps", "prints"))}
    assert {name for name in names if name in messages} == dead
