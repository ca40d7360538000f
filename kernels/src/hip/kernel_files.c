#define _GNU_SOURCE
#include "hip/kernel_files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hip/search.h"

/* The numbers in the SONAMEs of these releases. */
enum { ROCBLAS_OF_ROCM_6 = 4, ROCBLAS_OF_ROCM_7 = 5, LT_OF_ROCM_7 = 1 };

static bool is_readable(const char *path) { return access(path, R_OK) == 0; }

/* Move into a subdirectory, whether or not it is there. */
static void descend(char directory[LG_PATH_BYTES], const char *subdirectory) {
  char path[LG_PATH_BYTES];
  lg_format_path(path, "%s/%s", directory, subdirectory);
  strcpy(directory, path);
}

/* Move into a subdirectory if it can be read, and return whether it can. */
static bool enter(char directory[LG_PATH_BYTES], const char *subdirectory) {
  char path[LG_PATH_BYTES];
  if (!lg_format_path(path, "%s/%s", directory, subdirectory) || !is_readable(path)) return false;
  strcpy(directory, path);
  return true;
}

/* Debian moves the files to a directory such as rocblas/5/library or rocblas/4.4.1/library, so that
 * releases can be installed side by side. Its librocblas.so.0 is version 2. */
static bool enter_versioned(char directory[LG_PATH_BYTES], const char *name, int major_version) {
  char exact[LG_PATH_BYTES], pattern[LG_PATH_BYTES];
  lg_format_path(exact, "%s/%d/library", name, major_version);
  if (enter(directory, exact)) return true;
  glob_t matches;
  lg_format_path(pattern, "%s/%d.*/library", name, major_version);
  lg_glob(directory, pattern, &matches);
  /* Of two, there is no telling which is this library's. */
  bool found = matches.gl_pathc == 1;
  if (found) lg_format_path(directory, "%s", matches.gl_pathv[0]);
  globfree(&matches);
  return found;
}

/* Whether TensileLibrary<infix><processor> is there, in either format that a build can choose. */
static bool has_index(const char *directory, const char *infix, const char *processor, bool may_be_zipped) {
  const char *suffixes[] = {"dat", "yaml", may_be_zipped ? "dat.zlib" : NULL, NULL};
  for (const char **suffix = suffixes; *suffix; suffix++) {
    char path[LG_PATH_BYTES];
    lg_format_path(path, "%s/TensileLibrary%s%s.%s", directory, infix, processor, *suffix);
    if (is_readable(path)) return true;
  }
  return false;
}

/* Whether there is a .co or .hsaco file for the processor that is not for the other xnack mode. */
static bool has_code_object(const char *directory, const lg_hip_gpu *gpu) {
  char pattern[LG_PATH_BYTES];
  glob_t matches;
  lg_format_path(pattern, "*%s*co", gpu->info.arch);
  lg_glob(directory, pattern, &matches);
  bool found = false;
  for (size_t i = 0; i < matches.gl_pathc && !found; i++) {
    const char *name = lg_file_name(matches.gl_pathv[i]);
    found = !strstr(name, "xnack") || strstr(name, gpu->xnack);
  }
  globfree(&matches);
  return found;
}

static bool holds_kernels(const char *directory, const lg_hip_gpu *gpu, bool may_be_zipped) {
  const char *processor = gpu->info.arch;
  if (has_index(directory, "_lazy_", processor, may_be_zipped)) return true;
  if (has_index(directory, "_", processor, may_be_zipped)) return true;
  /* One index for all processors does not say which they are, but the code objects beside it do. */
  return has_index(directory, "", "", may_be_zipped) && has_code_object(directory, gpu);
}

/* rocBLAS takes itself to be the last loaded library with "rocblas." in its path. */
static void find_rocblas_home(const lg_elf_file *rocblas, char directory[LG_PATH_BYTES]) {
  char path[LG_PATH_BYTES];
  bool is_static = !strstr(rocblas->soname, "rocblas");
  if (is_static || !rocblas->loaded) {
    lg_directory_name(rocblas->path, directory);
  } else if (lg_last_loaded("rocblas.", path)) {
    lg_directory_name(path, directory);
  } else {
    strcpy(directory, "/opt/rocm/lib");
  }
}

static void find_rocblas_root(const lg_elf_file *rocblas, int number, char directory[LG_PATH_BYTES]) {
  find_rocblas_home(rocblas, directory);
  if (enter_versioned(directory, "rocblas", number == 0 ? 2 : number)) return;
  if (enter(directory, "../../Tensile/library") || enter(directory, "library")) return;
  if (number >= ROCBLAS_OF_ROCM_6 && enter(directory, "../rocblas/library")) return;
  descend(directory, "rocblas/library");
}

bool lg_rocblas_has_kernels(const lg_elf_file *rocblas, const lg_hip_gpu *gpu,
                            char directory[LG_PATH_BYTES]) {
  int number = lg_soname_number(rocblas->soname);
  const char *given = getenv("ROCBLAS_TENSILE_LIBPATH");
  if (given) {
    lg_format_path(directory, "%s", given);
  } else {
    find_rocblas_root(rocblas, number, directory);
  }

  /* Releases differ in which subdirectory they enter, and a SONAME does not tell them all apart.
   * A library knows the layout that it was installed with. A given directory may have any, so it
   * must serve every release with that SONAME. */
  char with_xnack[LG_PATH_BYTES], root[LG_PATH_BYTES];
  strcpy(root, directory);
  lg_format_path(with_xnack, "%s-%s", gpu->info.arch, gpu->xnack);
  if (number >= ROCBLAS_OF_ROCM_7 && *gpu->xnack && enter(directory, with_xnack)) {
    if (!holds_kernels(directory, gpu, false)) return false;
    if (!given) return true;
    strcpy(directory, root);
  }
  if (given && number < ROCBLAS_OF_ROCM_7) {
    /* Up to ROCm 6.0, rocBLAS stays in the given directory. */
    if (!holds_kernels(directory, gpu, false)) return false;
    if (number < ROCBLAS_OF_ROCM_6) return true;
  }
  enter(directory, gpu->info.arch);
  return holds_kernels(directory, gpu, false);
}

static void find_lt_root(const lg_elf_file *lt, int number, char directory[LG_PATH_BYTES]) {
  lg_directory_name(lt->path, directory);
  if (enter_versioned(directory, "hipblaslt", number)) return;
  if (number >= LT_OF_ROCM_7 && enter(directory, "hipblaslt/library")) return;
  if (enter(directory, "../Tensile/library")) return;
  if (number >= LT_OF_ROCM_7 && enter(directory, "library")) return;
  descend(directory, "hipblaslt/library");
}

bool lg_lt_has_kernels(const lg_elf_file *lt, const lg_hip_gpu *gpu, char directory[LG_PATH_BYTES]) {
  const char *given = getenv("HIPBLASLT_TENSILE_LIBPATH");
  if (given) {
    /* No release looks in this directory's subdirectories. */
    lg_format_path(directory, "%s", given);
    return holds_kernels(directory, gpu, true);
  }
  int number = lg_soname_number(lt->soname);
  char root[LG_PATH_BYTES];
  find_lt_root(lt, number, root);
  strcpy(directory, root);
  if (enter(directory, gpu->info.arch)) {
    if (holds_kernels(directory, gpu, true)) return true;
    /* Releases after 7.2 keep other files in such a subdirectory, and then stay out of it. */
    if (number < LT_OF_ROCM_7) return false;
    strcpy(directory, root);
  }
  return holds_kernels(directory, gpu, true);
}
