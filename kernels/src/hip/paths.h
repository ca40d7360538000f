/* Paths of files, in buffers of a fixed size. */
#pragma once

#include <glob.h>
#include <stdbool.h>

#include "os.h"
#include "report.h"

/* The part of a path after its last slash. */
const char *lg_file_name(const char *path);
/* The part of a path before its last slash. */
void lg_directory_name(const char *path, char directory[LG_PATH_BYTES]);
/* Write a path as printf would. If it does not fit, leave it empty and return false. */
LG_PRINTF(2) bool lg_format_path(char path[LG_PATH_BYTES], const char *format, ...);
/* List what matches a pattern under a directory, whose own name is no pattern. Call globfree after. */
void lg_glob(const char *directory, const char *pattern, glob_t *matches);
