"""Corrupt and crafted device code gives a note, in bounded time and memory, and no traceback."""

import contextlib
import struct

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from compiling import fatbin, hip, offload_bundle
from gpuwheel.backends.base.control_flow import KernelFollower, StepBudget
from gpuwheel.backends.cuda import sass
from gpuwheel.backends.cuda.ptx import Ptx
from gpuwheel.backends.rocm import instructions
from gpuwheel.binaries import limits
from gpuwheel.binaries.kernels.code_objects import kernels_of_code_object
from gpuwheel.binaries.kernels.cubins import kernels_of_cubin
from gpuwheel.checks.kernels.families import kernel_name, lasting_symbol
from gpuwheel.core.errors import CorruptError
from handmade import fatbin as handmade_fatbin
from helpers import CASES

STATES = {"real", "empty", "traps", "traps-in-loop", "checks", "prints"}
CHANGES = st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=40)
VOLTA_OPCODES = [0x947, 0x547, 0x94D, 0x95C, 0x944, 0x943, 0x343, 0x950, 0x986, 0xB82, 0x802, 0x918]
PTX_WORDS = [
    *(".entry k()", ".func f()", "{", "}", ";", "\n", "L:", "bra L;", "@%p bra L;", "bra M;"),
    *("trap;", "ret;", "exit;", "call f;", "call k;", "call (r), vprintf;", "st.global.u32 [a],"),
    *(".b8 $str[2] = {999, 0}", "$str", "//", "(", "brx.idx"),
]


class AnyReferences:
    def in_code(self, offset):
        return sass.CubinSymbol("f", code_offset=offset * 7 % 999)

    def in_address_bank(self, offset):
        return sass.CubinSymbol("vprintf", text="text")


def budget():
    return StepBudget(100_000, 100_000)


def follower_of(code):
    return KernelFollower(code, budget())


def changed(data, changes):
    data = bytearray(data)
    for place, value in changes:
        data[int(place * len(data))] = value
    return bytes(data)


def volta(opcode, distance=0, predicate=7):
    word = opcode | predicate << 12 | (distance * 4 % (1 << 48)) << 34 | 7 << 87
    return word.to_bytes(16, "little")


def state_of_volta(*code):
    return follower_of(sass.VoltaSass(b"".join(code), [0], AnyReferences())).body_of(0).state


def message(gpuwheel, tmp_path, data):
    (tmp_path / "a.fatbin").write_bytes(data)
    result = gpuwheel("audit", tmp_path / "a.fatbin", "--kernels", "--json")
    assert (result.status, result.json["verdict"]) == (0, "incomplete")
    return result.message("not-judged")


def zstd_fatbin(payload, size):
    fields = (2, 0x101, 64, len(payload), len(payload), 0, 0, 90, 0x8000, size)
    entries = struct.pack("<HHIQI4xHHI8xQ8xQ", *fields) + payload
    return b"\x50\xed\x55\xba" + struct.pack("<HHQ", 1, 16, len(entries)) + entries


@given(st.lists(st.tuples(st.sampled_from(VOLTA_OPCODES), st.integers(-9, 9), st.integers(6, 7))))
def test_any_series_of_instructions_has_a_state(series):
    assert state_of_volta(*(volta(*each) for each in series), volta(0x94D)) in STATES


@given(st.lists(st.tuples(st.sampled_from([0x947, 0x918, 0x986]), st.integers(0, 3)), max_size=20))
def test_code_that_cannot_pass_a_trap_is_never_real(series):
    code = [volta(opcode, distance, predicate=0) for opcode, distance in series]
    assert state_of_volta(*code, *[volta(0x95C)] * 4, volta(0x986), volta(0x94D)) == "traps"


@given(st.binary(min_size=32, max_size=640), st.sampled_from([52, 80, 120]))
def test_any_bytes_are_sass(data, number):
    code = sass.encoding_of(number)(data[: len(data) // 32 * 32], [0], AnyReferences())
    assert follower_of(code).body_of(0).state in STATES


@given(
    st.lists(
        st.tuples(st.sampled_from([0xBF8, 0xBFA, 0xBE8, 0x800, 0xDC7]), st.integers(0, 0xFFFFF))
    ),
    st.sampled_from(["gfx90a", "gfx1030", "gfx1100", "gfx1201"]),
)
def test_any_words_are_amd_code(words, processor):
    data = b"".join(struct.pack("<I", top << 20 | rest) for top, rest in words)
    code = instructions.AmdCode(instructions.generation_of(processor), {64: data}, str, budget())
    assert follower_of(code).body_of(64).state in STATES


@given(st.lists(st.sampled_from(PTX_WORDS), max_size=40))
def test_any_text_is_ptx(words):
    ptx = Ptx(f".entry first() {{\n{' '.join(words)}".encode(), budget())
    follower = follower_of(ptx)
    assert {follower.body_of(entry).state for entry in ptx.kernels.values()} <= STATES
    assert "first" in ptx.kernels


@given(
    st.lists(st.sampled_from(["_Z", "N", "L", "I", "7cutlass", "6Kernel", "9999", "_", "E", "²"]))
)
def test_any_symbol_has_a_name(parts):
    symbol = "".join(parts) or "k"
    assert kernel_name(symbol).shown
    assert lasting_symbol(symbol)


@pytest.mark.toolchain
def test_changed_cubin_is_read_or_refused(tmp_path):
    source = (CASES / "kernel_states.cu").read_text()
    data = fatbin(tmp_path / "a.cubin", "sm_90", source=source).read_bytes()

    @settings(max_examples=150)
    @given(CHANGES)
    def check(changes):
        with contextlib.suppress(CorruptError):
            kernels = kernels_of_cubin(changed(data, changes), sass.HopperSass, budget())
            assert {body.state for body in kernels.values()} <= STATES

    check()


@pytest.mark.toolchain
@pytest.mark.long
def test_changed_code_object_is_read_or_refused(tmp_path):
    data = hip(tmp_path / "a.hsaco", "gfx90a", "--no-gpu-bundle-output").read_bytes()

    @settings(max_examples=1000)
    @given(CHANGES)
    def check(changes):
        with contextlib.suppress(CorruptError):
            generation = instructions.generation_of("gfx90a")
            kernels = kernels_of_code_object(changed(data, changes), generation, budget())
            assert {body.state for body in kernels.values()} <= STATES

    check()


def test_calls_may_nest_to_any_depth():
    calls = [volta(0x944, 1) + volta(0x950)] * 5000
    assert state_of_volta(*calls, volta(0x95C)) == "real"  # What is not followed may do work.


def test_functions_that_share_their_code_are_refused():
    count = 2000
    calls = [volta(0x944, count) for _ in range(count)]
    with pytest.raises(CorruptError, match="too many paths"):
        state_of_volta(*calls, volta(0x94D), *[volta(0x947, 0, 0)] * count, volta(0x950))


def test_image_that_is_no_code_is_named(gpuwheel, tmp_path):
    assert "not a code object" in message(gpuwheel, tmp_path, offload_bundle("gfx90a"))
    not_ptx = handmade_fatbin(["compute_90"]).replace(b".version", b"whatever")
    assert "compute_90 in a.fatbin were not judged: it is not PTX" in message(
        gpuwheel, tmp_path, not_ptx
    )


def test_image_too_large_to_hold_is_named(gpuwheel, tmp_path):
    data = zstd_fatbin(zstandard.compress(b"x"), limits.TABLE_BYTES + 1)
    assert "beyond the limit" in message(gpuwheel, tmp_path, data)


def test_images_that_inflate_without_end_are_cut_off(gpuwheel, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "INFLATED_BYTES", 40 * limits.MIB)
    size = 17 * limits.MIB
    data = zstd_fatbin(zstandard.compress(bytes(size)), size) * 100
    assert "inflates beyond" in message(gpuwheel, tmp_path, data)


def test_ptx_of_nothing_but_branches_is_cut_off():
    ptx = Ptx(b".entry k() {\nL:\n" + b"@%p bra L;\n" * 200_000, budget())
    with pytest.raises(CorruptError, match="too many paths"):
        follower_of(ptx).body_of(ptx.kernels["k"])


def test_loop_of_traps_is_dead_unless_another_branch_does_the_work():
    trap, store, leave = volta(0x95C), volta(0x986), volta(0x94D)

    def with_other_branch(traps):
        skip_loop = volta(0x947, traps + 2, predicate=0)
        loop = [*[trap] * traps, volta(0x947, -traps - 1, predicate=0)]
        return state_of_volta(skip_loop, *loop, leave, store, leave)

    assert with_other_branch(traps=1) == "real"
    assert with_other_branch(traps=32) == "traps-in-loop"
