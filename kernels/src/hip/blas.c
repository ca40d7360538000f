/* The GemmEx route, by hipBLAS. */
#define HIPBLAS_V2 /* In ROCm 6, this selects the types that later releases have by default. */
#include <hipblas/hipblas.h>

#include "hip/hipblas_names.h"
#include "hip/policy.h"
#include "hip/search.h"
/* After the names that it needs. */
#include "gpu/blas_terms.h"

#define HIPBLAS_FILE "libhipblas.so." LG_QUOTE(hipblasVersionMajor)
/* For ROCm 5, Debian has number 0 and AMD has 1, with the same GemmEx. Later numbers differ in it. */
#if hipblasVersionMajor == 0
#define OTHER_HIPBLAS_FILE "libhipblas.so.1"
#elif hipblasVersionMajor == 1
#define OTHER_HIPBLAS_FILE "libhipblas.so.0"
#else
#define OTHER_HIPBLAS_FILE NULL
#endif

#define FUNCTIONS(X) X(hipblasCreate) X(hipblasSetStream) X(hipblasGemmEx)

static struct { FUNCTIONS(LG_FIELD) } api;
static const lg_symbol symbols[] = {FUNCTIONS(LG_SYMBOL){NULL, NULL}};
static lg_library library = LG_LIBRARY(HIPBLAS_FILE, symbols);

/* rocBLAS may link hipBLASLt, and AMD's does from ROCm 6.3 on. */
static ltgemm_status load_linked_lt(const lg_elf_file *user, const lg_elf_file *runtime,
                                    ltgemm_report *report) {
  if (!*user->needed_lt || user->loaded) return LTGEMM_OK;
  lg_elf_file lt;
  ltgemm_report why;
  lg_report_clear(&why);
  ltgemm_status status = lg_find_dependency(user, user->needed_lt, runtime, &lt, &why);
  if (status == LTGEMM_OK) status = lg_may_load_lt(&lt, &why);
  if (status == LTGEMM_OK && lg_os_open(lt.path, &why)) return LTGEMM_OK;
  return lg_say(report, LTGEMM_UNAVAILABLE, "%s links hipBLASLt: %s", user->soname, why.message);
}

/* hipBLAS only forwards its calls to rocBLAS, so that is the library to judge. Each file is loaded
 * by its path before the one that links it, so that the loader takes the files that were judged. */
static ltgemm_status load(int device, ltgemm_report *report) {
  lg_wanted_library wanted = {.sonames = {HIPBLAS_FILE, OTHER_HIPBLAS_FILE}};
  lg_elf_file hipblas, rocblas;
  LG_TRY(lg_hip_runtime(&wanted.runtime, report));
  LG_TRY(lg_find_library(&wanted, &hipblas, report));
  if (*hipblas.needed_rocblas) {
    LG_TRY(lg_find_dependency(&hipblas, hipblas.needed_rocblas, wanted.runtime, &rocblas, report));
  } else {
    rocblas = hipblas; /* rocBLAS is linked into it statically. */
  }
  LG_TRY(lg_may_use_rocblas(&rocblas, device, report));
  LG_TRY(load_linked_lt(&rocblas, wanted.runtime, report));
  if (!lg_os_open(rocblas.path, report)) return LTGEMM_UNAVAILABLE;
  LG_TRY(lg_library_load(&library, hipblas.path, report));
  /* Such a rocBLAS may create a hipBLASLt handle after its own workspace of up to 128 MiB. */
  if (*rocblas.needed_lt) LG_TRY(lg_check_memory_for_lt(128 << 20, report));
  /* Where rocBLAS looks for its kernel files depends on what else is now loaded. */
  rocblas.loaded = true;
  return lg_may_use_rocblas(&rocblas, device, report);
}

ltgemm_status lg_blas_open(int device, lg_blas **blas, ltgemm_report *report) {
  hipblasHandle_t handle;
  LG_TRY(load(device, report));
  LG_TRY(CALL(hipblasCreate, &handle));
  *blas = (lg_blas *)handle;
  return LTGEMM_OK;
}

ltgemm_status lg_blas_gemm(lg_blas *blas, const lg_library_gemm *g, ltgemm_report *report) {
  hipblasHandle_t handle = (hipblasHandle_t)blas;
  lg_blas_terms terms = lg_blas_terms_of(g);
  blas_type in = lg_blas_type(g->in_type);
  LG_TRY(CALL(hipblasSetStream, handle, g->stream));
  return CALL(hipblasGemmEx, handle, terms.on_b, terms.on_a, (int)g->n, (int)g->m, (int)g->k,
              terms.one, g->b.data, in, (int)g->b.leading, g->a.data, in, (int)g->a.leading,
              terms.zero, g->out, lg_blas_type(g->out_type), (int)g->out_leading, terms.compute,
              HIPBLAS_GEMM_DEFAULT);
}
