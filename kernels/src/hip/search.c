#define _GNU_SOURCE
#include "hip/search.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/vendor.h"
#include "report.h"

/* One search. Each try_ function returns whether it has filled in `found`. */
typedef struct {
  const lg_wanted_library *wanted;
  char unnumbered_name[LG_NAME_BYTES];
  lg_elf_file *found;
  ltgemm_report passed_over; /* why the first file of the right name would not do */
} search;

static search new_search(const lg_wanted_library *wanted, lg_elf_file *found) {
  search s = {.wanted = wanted, .found = found};
  const char *soname = wanted->sonames[0];
  snprintf(s.unnumbered_name, sizeof s.unnumbered_name, "%.*s.so", (int)strcspn(soname, "."), soname);
  return s;
}

/* Whether the loader would take this file for a library that is linked by that name. */
static bool answers_to(const lg_elf_file *file, const char *name) {
  return name && (strcmp(file->soname, name) == 0 || strcmp(lg_file_name(file->path), name) == 0);
}

static bool try_file(search *s, const char *path, bool loaded) {
  if (!loaded && !lg_os_exists(path)) return false;
  ltgemm_report *why = s->passed_over.message[0] ? NULL : &s->passed_over;
  const lg_wanted_library *wanted = s->wanted;
  lg_elf_file *file = s->found;
  /* A library that is loaded still works if its file has gone. */
  bool is_library = lg_elf_read(path, file) || loaded;
  bool has_wanted_name = answers_to(file, wanted->sonames[0]) || answers_to(file, wanted->sonames[1]) ||
                         strcmp(file->soname, s->unnumbered_name) == 0;
  file->loaded = loaded;
  if (!is_library) {
    lg_say(why, LTGEMM_UNAVAILABLE, "%s is not a whole shared library", path);
  } else if (!has_wanted_name) {
    lg_say(why, LTGEMM_UNAVAILABLE, "%s is %s", path, file->soname);
  } else if (wanted->runtime && *file->needed_runtime && !answers_to(wanted->runtime, file->needed_runtime)) {
    lg_say(why, LTGEMM_UNAVAILABLE, "%s links another HIP runtime, %s", path, file->needed_runtime);
  } else {
    return true;
  }
  return false;
}

static int try_loaded_library(struct dl_phdr_info *library, size_t size, void *context) {
  (void)size;
  search *s = context;
  const char *name = lg_file_name(library->dlpi_name);
  if (strncmp(name, s->unnumbered_name, strlen(s->unnumbered_name)) != 0) return false;
  return try_file(s, library->dlpi_name, true);
}

static bool try_loaded(search *s) { return dl_iterate_phdr(try_loaded_library, s); }

static bool try_directory(search *s, const char *directory) {
  const char *names[] = {s->wanted->sonames[0], s->wanted->sonames[1], s->unnumbered_name};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    char path[LG_PATH_BYTES];
    if (names[i] && lg_format_path(path, "%s/%s", directory, names[i]) && try_file(s, path, false)) {
      return true;
    }
  }
  return false;
}

static bool try_subdirectory(search *s, const char *parent, const char *child) {
  char directory[LG_PATH_BYTES];
  return lg_format_path(directory, "%s/%s", parent, child) && try_directory(s, directory);
}

/* AMD's wheels put the runtime in _rocm_sdk_core/lib, and BLAS in _rocm_sdk_libraries/lib. That
 * package's name may end in a family of GPUs. */
static bool try_amds_wheels(search *s, const char *runtime_directory) {
  char site_packages[LG_PATH_BYTES];
  if (!lg_format_path(site_packages, "%s/../..", runtime_directory)) return false;
  glob_t directories;
  lg_glob(site_packages, "_rocm_sdk_libraries*/lib", &directories);
  bool found = false;
  for (size_t i = 0; i < directories.gl_pathc && !found; i++) {
    found = try_directory(s, directories.gl_pathv[i]);
  }
  globfree(&directories);
  return found;
}

/* LD_LIBRARY_PATH, ltgemm's own RPATH and the system's directories. */
static bool try_loaders_directories(search *s) {
  Dl_info self;
  Dl_serinfo size;
  void *handle = dladdr(lg_image, &self) ? dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!handle) return false;
  bool found = false;
  Dl_serinfo *list = dlinfo(handle, RTLD_DI_SERINFOSIZE, &size) == 0 ? malloc(size.dls_size) : NULL;
  if (list && dlinfo(handle, RTLD_DI_SERINFOSIZE, list) == 0 && dlinfo(handle, RTLD_DI_SERINFO, list) == 0) {
    const Dl_serpath *directories = list->dls_serpath;
    for (unsigned i = 0; i < list->dls_cnt && !found; i++) {
      found = try_directory(s, directories[i].dls_name);
    }
  }
  free(list);
  dlclose(handle);
  return found;
}

/* What ldconfig has found. Every format of its cache holds the whole paths as C strings. */
static bool try_loaders_cache(search *s) {
  FILE *cache = fopen("/etc/ld.so.cache", "rbe");
  if (!cache) return false;
  char *text = NULL;
  size_t capacity = 0;
  bool found = false;
  while (!found && getdelim(&text, &capacity, '\0', cache) > 0) {
    const char *name = lg_file_name(text);
    bool is_candidate = strncmp(name, s->unnumbered_name, strlen(s->unnumbered_name)) == 0;
    found = text[0] == '/' && is_candidate && try_file(s, text, false);
  }
  free(text);
  fclose(cache);
  return found;
}

static bool try_rocm_path(search *s) {
  const char *root = getenv("ROCM_PATH");
  return try_subdirectory(s, root ? root : "/opt/rocm", "lib");
}

static ltgemm_status say_passed_over(const search *s, ltgemm_report *report) {
  if (!s->passed_over.message[0]) return LTGEMM_UNAVAILABLE;
  return lg_say(report, LTGEMM_UNAVAILABLE, "%s", s->passed_over.message);
}

ltgemm_status lg_find_library(const lg_wanted_library *wanted, lg_elf_file *found,
                              ltgemm_report *report) {
  search s = new_search(wanted, found);
  if (wanted->only_directory) {
    if (try_directory(&s, wanted->only_directory)) return LTGEMM_OK;
    lg_say(report, LTGEMM_UNAVAILABLE, "there is no %s/%s", wanted->only_directory, wanted->sonames[0]);
    return say_passed_over(&s, report);
  }
  char beside_runtime[LG_PATH_BYTES];
  lg_directory_name(wanted->runtime->path, beside_runtime);
  if (try_loaded(&s)) return LTGEMM_OK;
  if (wanted->first_directory && try_directory(&s, wanted->first_directory)) return LTGEMM_OK;
  if (try_directory(&s, beside_runtime) || try_amds_wheels(&s, beside_runtime)) return LTGEMM_OK;
  if (try_loaders_directories(&s) || try_loaders_cache(&s) || try_rocm_path(&s)) return LTGEMM_OK;
  lg_say(report, LTGEMM_UNAVAILABLE, "there is no %s in %s or on the loader's path",
         wanted->sonames[0], beside_runtime);
  return say_passed_over(&s, report);
}

ltgemm_status lg_find_dependency(const lg_elf_file *user, const char *needed,
                                 const lg_elf_file *runtime, lg_elf_file *found, ltgemm_report *report) {
  char beside_user[LG_PATH_BYTES];
  lg_directory_name(user->path, beside_user);
  lg_wanted_library wanted = {.sonames = {needed}, .runtime = runtime, .first_directory = beside_user};
  return lg_find_library(&wanted, found, report);
}

/* The runtime of a wheel that is installed beside ltgemm's, but has not been imported. */
static bool try_neighbouring_wheels(search *s) {
  char own_directory[LG_PATH_BYTES];
  lg_os_folder_of(lg_image, own_directory);
  return try_subdirectory(s, own_directory, "../_rocm_sdk_core/lib") ||
         try_subdirectory(s, own_directory, "../torch/lib");
}

ltgemm_status lg_find_runtime(const char *soname, lg_elf_file *found, ltgemm_report *report) {
  lg_wanted_library wanted = {.sonames = {soname}};
  search s = new_search(&wanted, found);
  if (try_loaded(&s)) return LTGEMM_OK;

  /* Two runtimes cannot share a GPU. What is left is one that auditwheel has renamed, or one of
   * another major version. */
  char path[LG_PATH_BYTES];
  if (lg_last_loaded("/libamdhip64", path)) {
    lg_elf_read(path, found);
    if (lg_soname_number(found->soname) == lg_soname_number(soname)) return LTGEMM_OK;
    return lg_say(report, LTGEMM_UNAVAILABLE,
                  "this build of ltgemm needs %s, but the process already has %s, from %s", soname,
                  found->soname, path);
  }

  ltgemm_report loaders_reason;
  lg_report_clear(&loaders_reason);
  if (lg_os_open(soname, &loaders_reason) && try_loaded(&s)) return LTGEMM_OK;
  if (try_rocm_path(&s) || try_neighbouring_wheels(&s)) return LTGEMM_OK;
  lg_say(report, LTGEMM_UNAVAILABLE, "%s", loaders_reason.message);
  return say_passed_over(&s, report);
}

typedef struct {
  const char *text;
  char *path;
} path_match;

static int keep_matching_path(struct dl_phdr_info *library, size_t size, void *context) {
  (void)size;
  path_match *match = context;
  if (strstr(library->dlpi_name, match->text)) lg_format_path(match->path, "%s", library->dlpi_name);
  return 0;
}

bool lg_last_loaded(const char *text, char path[LG_PATH_BYTES]) {
  path_match match = {text, path};
  path[0] = '\0';
  dl_iterate_phdr(keep_matching_path, &match);
  return path[0] != '\0';
}
