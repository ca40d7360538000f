#include "hip/paths.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *lg_file_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

void lg_directory_name(const char *path, char directory[LG_PATH_BYTES]) {
  const char *slash = strrchr(path, '/');
  snprintf(directory, LG_PATH_BYTES, "%.*s", slash ? (int)(slash - path) : 1, slash ? path : ".");
}

bool lg_format_path(char path[LG_PATH_BYTES], const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(path, LG_PATH_BYTES, format, arguments);
  va_end(arguments);
  if (length >= 0 && length < LG_PATH_BYTES) return true;
  path[0] = '\0';
  return false;
}

void lg_glob(const char *directory, const char *pattern, glob_t *matches) {
  char escaped[2 * LG_PATH_BYTES], whole[LG_PATH_BYTES];
  size_t length = 0;
  for (const char *letter = directory; *letter && length + 2 < sizeof escaped; letter++) {
    if (strchr("*?[\\", *letter)) escaped[length++] = '\\';
    escaped[length++] = *letter;
  }
  escaped[length] = '\0';
  memset(matches, 0, sizeof *matches);
  if (lg_format_path(whole, "%s/%s", escaped, pattern)) glob(whole, 0, NULL, matches);
}
