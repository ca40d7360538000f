#include "hip/policy.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/routes.h"
#include "gpu/vendor.h"
#include "hip/kernel_files.h"

typedef struct {
  const char *name;
  bool (*has_kernels)(const lg_elf_file *file, const lg_hip_gpu *gpu, char directory[LG_PATH_BYTES]);
} library_kind;

static const library_kind ROCBLAS = {"rocBLAS", lg_rocblas_has_kernels};
static const library_kind HIPBLASLT = {"hipBLASLt", lg_lt_has_kernels};

static ltgemm_status check_device(const library_kind *kind, const lg_elf_file *file, int device,
                                  ltgemm_report *report) {
  lg_hip_gpu gpu;
  char directory[LG_PATH_BYTES];
  LG_TRY(lg_hip_describe(device, &gpu, report));
  if (kind->has_kernels(file, &gpu, directory)) return LTGEMM_OK;
  return lg_say(report, LTGEMM_UNAVAILABLE, "%s has no kernel files for %s in %s", kind->name,
                gpu.info.arch, directory);
}

/* The HIP runtime unpacks a library's device code for every visible GPU, not only the current one,
 * and one that is built with assertions aborts where a GPU has none. So by default one GPU without
 * kernels keeps the library out of the whole process. */
static ltgemm_status check_every_device(const library_kind *kind, const lg_elf_file *file,
                                        ltgemm_report *report) {
  const char *mixed = getenv("LTGEMM_LT_MIXED");
  if (file->loaded || (mixed && strcmp(mixed, "1") == 0)) return LTGEMM_OK;
  int count = 0;
  LG_TRY(lg_driver_count(&count, report));
  for (int device = 0; device < count; device++) {
    lg_hip_gpu gpu;
    char directory[LG_PATH_BYTES];
    LG_TRY(lg_hip_describe(device, &gpu, report));
    if (kind->has_kernels(file, &gpu, directory)) continue;
    return lg_say(report, LTGEMM_UNAVAILABLE,
                  "loading %s could abort over GPU %d, a %s; %sset LTGEMM_LT_MIXED=1", kind->name,
                  device, gpu.info.arch, count > 1 ? "hide that GPU, or " : "to load it anyway, ");
  }
  return LTGEMM_OK;
}

ltgemm_status lg_may_use_rocblas(const lg_elf_file *rocblas, int device, ltgemm_report *report) {
  LG_TRY(check_device(&ROCBLAS, rocblas, device, report));
  /* HIP 6.4 has dropped that assertion. From then on an integrated GPU that rocBLAS does not serve
   * must not cost the other GPUs their last fast route. */
  bool runtime_may_assert = lg_hip_version() < 60400000;
  return runtime_may_assert ? check_every_device(&ROCBLAS, rocblas, report) : LTGEMM_OK;
}

ltgemm_status lg_may_load_lt(const lg_elf_file *lt, ltgemm_report *report) {
  if (!lt->loaded && lg_route_is_disabled(LTGEMM_ROUTE_LT)) {
    return lg_say(report, LTGEMM_UNAVAILABLE, "LTGEMM_DISABLE keeps that out of the process");
  }
  return check_every_device(&HIPBLASLT, lt, report);
}

ltgemm_status lg_may_use_lt(const lg_elf_file *lt, int device, ltgemm_report *report) {
  LG_TRY(check_device(&HIPBLASLT, lt, device, report));
  return lg_may_load_lt(lt, report);
}

ltgemm_status lg_check_memory_for_lt(size_t taken_first, ltgemm_report *report) {
  const size_t handle_bytes = 32 << 20; /* ROCm 7.2 takes 25 MiB. */
  void *memory;
  LG_TRY(lg_driver_alloc(taken_first + handle_bytes, &memory, report));
  return lg_driver_free(memory, report);
}
