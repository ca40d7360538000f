/* When rocBLAS and hipBLASLt may be loaded and used. They end the process over some faults, which
 * cannot be caught, so this is decided from their files. */
#pragma once

#include "hip/runtime.h"

ltgemm_status lg_may_use_rocblas(const lg_elf_file *rocblas, int device, ltgemm_report *report);
ltgemm_status lg_may_use_lt(const lg_elf_file *lt, int device, ltgemm_report *report);
/* Whether hipBLASLt may enter the process at all, by ltgemm's hand or as another library's need. */
ltgemm_status lg_may_load_lt(const lg_elf_file *lt, ltgemm_report *report);
/* Whether the current device has room for a hipBLASLt handle after `taken_first` more bytes are
 * gone. Where it has not, hipblasLtCreate exits the process. */
ltgemm_status lg_check_memory_for_lt(size_t taken_first, ltgemm_report *report);
