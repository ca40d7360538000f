/* Finds ROCm's libraries without loading them, since loading one cannot be undone. */
#pragma once

#include "hip/elf_file.h"

typedef struct {
  /* The SONAMEs that will do, best first. The second may be NULL. A file with no number in its name
   * is found by its SONAME too: that is how PyTorch's wheels carry ROCm. */
  const char *sonames[2];
  /* The HIP runtime in use. A library that links another one is passed over. */
  const lg_elf_file *runtime;
  /* A directory to try before the others, or NULL. */
  const char *first_directory;
  /* A directory to try instead of all others and of what is loaded, or NULL. */
  const char *only_directory;
} lg_wanted_library;

/* Look among the process's libraries, then beside the runtime, and then where the loader would. */
ltgemm_status lg_find_library(const lg_wanted_library *wanted, lg_elf_file *found,
                              ltgemm_report *report);
/* Find the library that `user` links by the name `needed`. */
ltgemm_status lg_find_dependency(const lg_elf_file *user, const char *needed,
                                 const lg_elf_file *runtime, lg_elf_file *found, ltgemm_report *report);
/* Find the HIP runtime with this SONAME. It has no device code, so this may load it. */
ltgemm_status lg_find_runtime(const char *soname, lg_elf_file *found, ltgemm_report *report);

/* Give the path of the last library to be loaded that has this text in its path, if any has. */
bool lg_last_loaded(const char *text, char path[LG_PATH_BYTES]);
