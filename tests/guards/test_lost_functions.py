"""Functions that a cell loses, which `guards` finds with no [ops]."""

import random

import pytest

from helpers import CPU, CU130, ROCM, WINDOWS

WITH_CPU = '[[build]]\nos = ["linux", "windows"]\ncpu = true\n'
WINDOWS_CPU = "windows-x86_64-cpu"
REAL = "for (int i = 0; i < n; i++) x[i] *= 2;\nreturn 0;"
STUBS = [
    ('throw std::runtime_error("no");', "only throws"),
    ('TORCH_CHECK(false, "not compiled for ", PLATFORM);\nreturn 0;', "only throws"),
    ('TORCH_CHECK_NOT_IMPLEMENTED(false, "no")\nreturn 0;', "only throws"),
    ('AT_ERROR("no");', "only throws"),
    ('std::ostringstream s; s << "no " << n; throw std::runtime_error(s.str());', "only throws"),
    ('if (n == 0) return 0;\nthrow std::runtime_error("no");', "only throws"),
    ("if (!x) return 0;\nthrow 1;", "only throws"),
    ("if (n) throw A(); else throw B();", "only throws"),
    ("CUDA_CHECK(cudaErrorNotSupported);", "only throws"),
    ('fprintf(stderr, "no\\n"); exit(1);', "only aborts"),
    ('assert(0 && "no"); return 0;', "only aborts"),
    ('LOG(FATAL) << "no";', "only aborts"),
    ("std::abort();", "only aborts"),
    ("(void)x; (void)n; return ERR_NOT_IMPLEMENTED;", "only returns an error"),
    ('return Status::NotImplemented("no");', "only returns an error"),
    ("errno = ENOSYS; return -1;", "only returns an error"),
    ("return rocblas_status_not_implemented;", "only returns an error"),
    ("return hipErrorNotSupported;", "only returns an error"),
    ("return -ENOTSUP;", "only returns an error"),
    ('puts("no"); return 1;', "only returns an error"),
    ("int status = CUBLAS_STATUS_NOT_SUPPORTED; return status;", "only returns an error"),
    ('PyErr_SetString(PyExc_RuntimeError, "no"); return NULL;', "only returns an error"),
    ('printf("not on sm_%d", int(ARCH) / 10); return 0;', "does nothing"),
    ("UNUSED(x); return 0;", "does nothing"),
    ('std::cerr << "skipped"; return 0;', "does nothing"),
]
IMPLEMENTATIONS = [
    "return scale_with_win32(x, n);",
    "while (n--) x[n] += x[n];\nreturn 0;",
    "return n * 2;",
    'if (n < 0) throw std::invalid_argument("n");\nreturn slow(x, n);',
    'if (fast(x, n)) return 0;\nthrow std::runtime_error("it failed");',
    'TORCH_WARN("slow"); slow(x, n); return 0;',
    "CUDA_CHECK(cudaMemset(x, 0, n)); return 0;",
    "int device = -1; CHECK(cudaGetDevice(&device)); return device;",
    "log_softmax(x, n); return 0;",
    "return mean_error(x, n);",
    "unsupported_fallback(x, n); return 0;",
    "kernel<<<1, n>>>(x); return 0;",
    "Stream stream(x, n); return stream;",
    "auto &first = x[0]; first = 1; return 0;",
    'asm volatile("mfence"); return 0;',
    "try { throw Slow(); } catch (Slow) { slow(x); } return 0;",
    "long waited = 0; while (waited < n) waited = ticks; return 0;",
    "auto done = broadcast_block(x); return 0;",
    "static auto once = [] { return open_handle(); }(); return 0;",
    "if (n == 8) return kByte;\nif (n == 16) return kHalf;\nthrow 1;",
    "launch(x); CUDA_POST_ERROR(); return 0;",
    "launch(x); return with_error_check();",
    "CALL_CHECKED(cuLaunch, x); return 0;",
    "CHECK(graph.build(x).is_good()); return 0;",
    "puts(run_benchmark(x)); return 0;",
    "static int calls; return calls;",
    "SUCCEED_FATAL(cudaSetDevice(n)); return 0;",
    "switch (n) { CASE(1); CASE(2); }\nthrow 1;",
    "ERRORS_TO_CODES({ run(x); });\nreturn 0;",
    "return std::mismatch(x, x + n, y).first - x;",
    "auto launchError = launch(x); CHECK(launchError); return launchError;",
    "launch(x); return m_lastError;",
    "STEP_ONE STEP_TWO; return 0;",
    "@ what is this $",
]


def guarded(otherwise, real=REAL, condition="!defined(_MSC_VER)", head="int scale(int *x, int n)"):
    return f"{head} {{\n#if {condition}\n{real}\n#else\n{otherwise}\n#endif\n}}\n"


def lost(result):
    assert "guards-incomplete" not in result.codes()
    return {(each["name"], each["cell"]) for each in result.json["functions"]}


@pytest.mark.parametrize(("stub", "outcome"), STUBS)
def test_warning_names_the_function_the_cell_and_the_term(run_guards, stub, outcome):
    result = run_guards({"a.cpp": guarded(stub)})
    (finding,) = result.findings()
    assert (result.status, finding["severity"], finding["code"]) == (0, "warning", "function-lost")
    assert (finding["cell"], finding["line"]) == (WINDOWS, 2)
    assert finding["message"] == f"`scale` {outcome}: `!defined(_MSC_VER)` is false."


@pytest.mark.parametrize("other", IMPLEMENTATIONS)
def test_two_real_implementations_raise_nothing(run_guards, other):
    assert run_guards({"a.cpp": guarded(other)}).findings() == []


def test_checks_before_the_guard_are_no_work(run_guards):
    source = """
        Tensor& int_mm_out(const Tensor& a, Tensor& result) {
          TORCH_CHECK(a.dim() == 2, "a must be a matrix, not ", a.dim());
          const auto rows = a.size(0);
          at::cuda::CUDAGuard guard(a.device());
        #if !defined(USE_ROCM) && !defined(_MSC_VER) && MYSTERY
          int8_gemm(a, result, rows);
        #else
        #if VERBOSE
          TORCH_CHECK(false, "not compiled for ", VERSION);
        #else
          TORCH_CHECK(false, "not compiled");
        #endif
        #endif
          return result;
        }
        Tensor quiet(const Tensor& a) {
          auto out = torch::empty_like(a);
        #ifndef _WIN32
          launch(a, out);
        #endif
          return out;
        }
    """
    assert lost(run_guards({"a.cpp": source})) == {("int_mm_out", WINDOWS), ("quiet", WINDOWS)}


SHAPES = {
    "a second definition": """
        namespace lib { namespace detail {
        #ifndef _WIN32
        void scale(int *x, int n) { run(x, n); }
        #else
        void scale(int *, int) { throw 1; }
        #endif
        }}
    """,
    "a stub in front": "void scale(int *x) {\n#ifdef _WIN32\nthrow 1;\n#endif\nrun(x);\n}",
    "an early return": "void scale(int *x) {\n#ifdef _WIN32\nreturn;\n#endif\nrun(x);\n}",
    "a macro with two definitions": """
        #ifdef _WIN32
        #define LAUNCH(x) throw std::runtime_error("no")
        #else
        #define LAUNCH(x) run(x)
        #endif
        void scale(int *x) { LAUNCH(x); }
    """,
    "a macro of the project's": """
        #define NEED(c, why) do { if (!(c)) { throw Error(why); } } while (0)
        void scale(int *x) {\n#ifndef _WIN32\nrun(x);\n#else\nNEED(false, "no");\n#endif\n}
    """,
    "a macro named as an assertion": """
        #define RUNTIME_ASSERT(why) assert(0 && why)
        int scale(int *x) {
        #ifndef _WIN32\nrun(x);\n#else\nRUNTIME_ASSERT("no");\n#endif\nreturn 1; }
    """,
    "an assertion of the guard's macro": """
        #ifdef _WIN32\n#define FAST 0\n#else\n#define FAST 1\n#endif
        int scale(int *x) {\n#if FAST\nreturn run(x);\n#else\nassert(FAST); return 8;\n#endif\n}
    """,
    "a specialisation": """
        template <> inline Pair<A, B<int>> scale<Pair<A, B<int>>>(int *x)
        {\n#ifndef _WIN32\nreturn run(x);\n#else\nthrow 1;\n#endif\n}
    """,
    "a helper": """
        static void bail(const char *why) { fputs(why, stderr); abort(); }
        void scale(int *x) {\n#ifndef _WIN32\nrun(x);\n#else\nbail("no");\n#endif\n}
    """,
    "a dispatch macro": """
        void scale(Tensor x) { AT_DISPATCH_ALL_TYPES(x.scalar_type(), "scale", [&] {
        #ifndef _WIN32
          run<scalar_t>(x);
        #else
          TORCH_CHECK(false, "no");
        #endif
        }); }
    """,
    "macros around its head": """
        LIB_NAMESPACE_BEGIN
        template <typename T, int N = (3 > 2)> LIB_API __attribute__((noinline))
        auto scale(T *x, std::pair<int, int> p = {1, 2}) noexcept -> decltype(x) LOCKS(mu) {
        #ifndef _WIN32
          return run(x, '}', "}", R"(})");
        #else
          abort();
        #endif
        }
    """,
    "a method after a constructor": """
        #ifdef __cplusplus
        extern "C" {
        #endif
        class ALIGNED(8) Gemm final : public Base<decltype(1)> {
         public:
          Gemm() : a{1}, b(2) {}
          void scale(int *x) const {\n#ifndef _WIN32\nrun(x);\n#else\nthrow 1;\n#endif\n}
        };
    """,
    "after braces that differ by branch": """
        void other(int x) {\n#ifdef _WIN32\nif (x) {\n#else\nif (!x) {\n#endif\nrun(x); } }
        void scale(int *x) {\n#ifndef _WIN32\nrun(x);\n#else\nthrow 1;\n#endif\n}
    """,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_of_a_stub(run_guards, shape):
    ((name, cell),) = lost(run_guards({"a.cpp": SHAPES[shape]}))
    assert (name.rpartition("::")[2].partition("<")[0], cell) == ("scale", WINDOWS)


def test_stub_in_a_file_of_its_own(run_guards):
    files = {
        "real.cpp": "#ifndef _WIN32\nvoid lib::scale(int *x) { run(x); }\n#endif",
        "stub.cpp": "#ifdef _WIN32\nnamespace lib { void scale(int *) { throw 1; } }\n#endif",
    }
    assert lost(run_guards(files)) == {("lib::scale", WINDOWS)}


@pytest.mark.parametrize(
    "source",
    [
        guarded("return false;", "return probe() > 0;", head="bool has_int8()"),
        guarded("return true;", "return chunks.empty();", head="bool vacant()"),
        guarded("return 32;", "return query();", head="int warp_size()"),
        guarded("return m_total;", "update(); return m_total;", head="double total()"),
        guarded("return x;", "return swap(x);", head="int to_little_endian(int x)"),
        guarded("", "WSAStartup(1, 0);", "_WIN32", "void prepare_sockets()"),
        guarded("", "warm_up();", head="void init_timers()"),
        guarded("", 'printf("here");', head="void mark()"),
        guarded("throw 1;", "abort();", head="void fail_hard()"),
        "#ifndef _WIN32\nvoid only_on_linux(int *x) { run(x); }\n#endif",
        guarded("throw 1;", condition="MYSTERY"),
        """
        #ifndef _WIN32
        template <class T> struct G { void f() { run(); } };
        #else
        template <class T> struct G { void f() { abort(); } };
        template <> struct G<int> { void f() { run(); } };
        #endif
        """,
    ],
)
def test_what_is_no_loss(run_guards, source):
    assert lost(run_guards({"a.cpp": source})) == set()


def test_gpu_code_may_be_absent_from_a_cpu_cell(run_guards):
    defines = "[project.defines]\nWITH_GPU = \"{{ 1 if backend != 'cpu' }}\"\n"
    files = {
        "a.cpp": guarded("throw 1;", condition="WITH_GPU"),
        "b.cpp": guarded("throw 1;", "return cudaMemset(x, 0, n);", head="int clear_it(int *x)"),
        "c.cpp": guarded("throw 1;", head="int plain(int *x, int n)"),
    }
    expected = {("clear_it", WINDOWS), ("plain", WINDOWS), ("plain", WINDOWS_CPU)}
    found = lost(run_guards(files, WITH_CPU + defines))
    assert found == expected
    assert CPU not in {cell for _, cell in found}


def test_lt_may_be_absent_from_a_cell_that_turns_it_off(run_guards):
    cells = """
        [[build]]
        rocm = ["6.0", "6.4"]
        targets = "gfx90a"
        hipblaslt = ["on", "off"]
        [project.defines]
        FAST = "{{ 1 if lt != 'off' and rocm == '6.4' }}"
    """
    files = {"a.cpp": guarded("return ERR_NOT_IMPLEMENTED;", "return hipblasLtMatmul(x);", "FAST")}
    assert lost(run_guards(files, cells=cells)) == {("scale", "linux-x86_64-rocm6.0")}


def test_one_cell_is_compared_with_those_that_were_not_asked_about(run_guards):
    result = run_guards({"a.cpp": guarded("throw 1;")}, "", "--only", "windows*")
    assert result.json["functions"][0]["works_in"] == CU130
    assert run_guards({}, "", "--only", "linux*").findings() == []


def kernel(name, otherwise="", condition="__CUDA_ARCH__ >= 800 || defined(__HIPCC__)"):
    return guarded(otherwise, "x[0] = 1;", condition, f"__global__ void {name}(int *x)")


def test_kernel_is_judged_for_each_target_that_a_promised_gpu_loads(run_guards):
    files = {"a.cu": kernel("fill") + kernel("halt", 'asm volatile("trap;");')}
    messages = {finding["message"].partition(":")[0] for finding in run_guards(files).findings()}
    assert messages == {"`fill` does nothing on sm_75", "`halt` only aborts on sm_75"}
    cells = '[[build]]\ncuda = "13.0"\ntargets = "7.5;9.0"\ngpus = ["sm_90"]'
    assert run_guards(files, cells=cells).findings() == []


@pytest.mark.parametrize(
    "condition", ["__CUDA_ARCH__ >= 1000", "defined(__CUDA_ARCH_FEAT_SM90_ALL)"]
)
def test_kernel_that_no_target_of_the_matrix_has(run_guards, condition):
    cells = '[[build]]\ncuda = "13.0"\ntargets = "7.5+PTX;9.0"'
    files = {"a.cu": kernel("fill", "", condition) + kernel("fill_sm100", "", condition)}
    (finding,) = run_guards(files, cells=cells).findings()
    assert finding["message"] == f"`fill` does nothing on sm_75, sm_90: `{condition}` is false."


def test_kernels_named_for_architectures_are_one_family(run_guards):
    old = kernel("mm_64x64_sm75", condition="__CUDA_ARCH__ == 750 || defined(__HIPCC__)")
    assert lost(run_guards({"a.cu": kernel("mm_128x128_sm80"), "b.cu": old})) == set()
    assert lost(run_guards({"b.cu": ""})) == {
        ("mm_128x128_sm80", CU130),
        ("mm_128x128_sm80", WINDOWS),
    }


def test_device_function_counts_only_where_it_is_called(run_guards):
    helper = guarded(
        "__trap();", "x[0] = 1;", "__CUDA_ARCH__ >= 800", "__device__ void mma(int *x)"
    )
    guarded_call = guarded(
        "x[0] = 2;", "mma(x);", "__CUDA_ARCH__ >= 800", "__global__ void k(int *x)"
    )
    assert lost(run_guards({"a.cu": helper + guarded_call})) == set()
    result = run_guards({"a.cu": helper + "__global__ void k(int *x) { mma(x); }"})
    assert lost(result) == {("mma", CU130), ("mma", WINDOWS), ("mma", ROCM)}


def test_one_cause_is_one_finding(run_guards):
    files = {"config.h": "#ifndef _WIN32\n#define HAVE_MM 1\n#endif"}
    for name in "abc":
        body = guarded("throw 1;", condition="HAVE_MM", head=f"int {name}(int *x, int n)")
        files[f"{name}.cpp"] = f'#include "config.h"\n{body}'
    (finding,) = run_guards(files).findings()
    assert finding["message"].startswith("`a`, `b`, `c` only throw: `HAVE_MM` is false; ")
    assert "(config.h:1)" in finding["message"]


def test_same_guard_in_many_files_is_one_finding(run_guards):
    files = {f"{name}.cpp": guarded("throw 1;", head=f"int {name}(int *x)") for name in "abcde"}
    assert len(run_guards(dict(list(files.items())[:2])).findings()) == 2
    result = run_guards(files)
    assert "They are in 5 files" in result.message("function-lost")
    assert (len(result.findings()), len(result.json["functions"])) == (1, 5)


def test_cell_that_has_the_function_from_another_file(run_guards):
    files = {
        "a.cu": "#ifdef __NVCC__\nvoid mm(int *x) { run(x); }\n"
        "#else\nvoid mm(int *) { throw 1; }\n#endif"
    }
    assert lost(run_guards(files)) == {("mm", ROCM)}
    assert lost(run_guards({"a.hip": "void mm(int *x) { run_on_amd(x); }"})) == set()


def test_tests_and_vendored_code_count_only_if_named(run_guards, tmp_path):
    files = {name: guarded("throw 1;") for name in ("tests/a.cpp", "third_party/b.cpp")}
    assert run_guards(files).findings() == []
    for directory in ("tests", "third_party"):
        assert lost(run_guards({}, "", tmp_path / directory)) == {("scale", WINDOWS)}


@pytest.mark.parametrize("seed", range(5))
def test_each_function_of_a_random_file_is_judged_as_it_is_alone(run_guards, seed):
    rng = random.Random(seed)
    pieces = []
    expected = set()
    for number in range(40):
        is_stub = rng.random() < 0.5
        other = rng.choice(STUBS)[0] if is_stub else rng.choice(IMPLEMENTATIONS)
        before = rng.choice(
            ["", "static ", "template <class T>\n", "API ", "/* { */ ", "SOME(x)\n"]
        )
        text = guarded(other, head=f"{before}int f{number}(int *x, int n)")
        wrapping = rng.choice(
            ["%s", "namespace {\n%s}\n", "int a[] = {1};\n%s", "#if 1\n%s#endif\n"]
        )
        pieces.append(wrapping % text)
        if is_stub:
            expected.add((f"f{number}", WINDOWS))
    source = "".join(pieces).replace("\n", rng.choice(["\n", "\r\n", " // }\n"]))
    assert lost(run_guards({"a.cpp": source})) == expected


def test_failure_that_is_all_that_is_left_of_a_branch(run_guards):
    source = "void f(int n) {\nif (n) {\n#ifndef _WIN32\nrun();\n#else\nabort();\n#endif\n}\n}"
    assert "`f` only aborts" in run_guards({"a.cpp": source}).message("function-lost")


def test_macro_that_is_a_condition_is_spelt_out(run_guards):
    files = {"config.h": "#define FAST (1 && !_WIN32)"}
    for name in "ab":
        body = guarded("throw 1;", condition="FAST", head=f"int {name}(int *x, int n)")
        files[f"{name}.cpp"] = f'#include "config.h"\n{body}'
    (finding,) = run_guards(files).findings()
    assert finding["message"].startswith(
        "`a`, `b` only throw: `FAST` is false; `!_WIN32` is false."
    )


@pytest.mark.parametrize("real", ["return 0;", "return 42;", 'puts("done");'])
def test_anything_at_all_is_more_than_to_throw(run_guards, real):
    assert lost(run_guards({"a.cpp": guarded("throw 1;", real)})) == {("scale", WINDOWS)}
    assert lost(run_guards({"a.cpp": guarded("throw 1;", "")})) == set()


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("Tensor __irshift__(Tensor x)", "__irshift__"),
        ("void operator_norm(int *x)", "operator_norm"),
        ("View::operator const T*() const", "View::operator const T*"),
        ("int Gemm<T>::operator()(int *x)", "Gemm<T>::operator()"),
        ("bool operator==(A a, B b)", "operator=="),
        ("__global__ void __launch_bounds__(256, 2) fill(int *x)", "fill"),
        ("TORCH_IMPL_FUNC(addmm_out)(const Tensor &x)", "TORCH_IMPL_FUNC(addmm_out)"),
        ("struct result *make(int *x)", "make"),
    ],
)
def test_name_of_a_function(run_guards, head, name):
    result = run_guards({"a.cu": guarded("abort();", "run(x);", head=head)})
    assert result.message("function-lost").startswith(f"`{name}` only aborts")
