/* What a shared library's file says of itself. Reading it runs none of the library's code. */
#pragma once

#include <stdbool.h>

#include "hip/paths.h"

enum { LG_NAME_BYTES = 256 };

typedef struct {
  char path[LG_PATH_BYTES];
  char soname[LG_NAME_BYTES]; /* the file's name, where it has no SONAME */
  bool loaded;                /* whether the process has it already */
  /* The names by which it links these libraries. Each is empty where it does not. */
  char needed_runtime[LG_NAME_BYTES], needed_rocblas[LG_NAME_BYTES], needed_lt[LG_NAME_BYTES];
} lg_elf_file;

/* Fill in all but `loaded`. It returns false if the file is not a whole 64-bit shared library. */
bool lg_elf_read(const char *path, lg_elf_file *file);
/* The number after ".so." in a library's name, or -1 if there is none. */
int lg_soname_number(const char *name);
