/* What the other parts of the HIP back end ask of the runtime, beyond gpu/vendor.h. */
#pragma once

#include "hip/elf_file.h"

typedef struct {
  ltgemm_device info;
  char xnack[8]; /* "xnack+", "xnack-", or empty for a processor without that feature */
} lg_hip_gpu;

ltgemm_status lg_hip_describe(int device, lg_hip_gpu *gpu, ltgemm_report *report);
/* The loaded runtime's version, in the form of HIP_VERSION, or 0 if it does not say. */
int lg_hip_version(void);
/* Load the HIP runtime, and give its file. */
ltgemm_status lg_hip_runtime(const lg_elf_file **file, ltgemm_report *report);
