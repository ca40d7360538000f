/* Whether rocBLAS or hipBLASLt would find kernel files for a GPU. Each function looks where the
 * library's own tensile_host.cpp does, and gives the directory in which that search ends. */
#pragma once

#include "hip/runtime.h"

bool lg_rocblas_has_kernels(const lg_elf_file *rocblas, const lg_hip_gpu *gpu,
                            char directory[LG_PATH_BYTES]);
bool lg_lt_has_kernels(const lg_elf_file *lt, const lg_hip_gpu *gpu, char directory[LG_PATH_BYTES]);
