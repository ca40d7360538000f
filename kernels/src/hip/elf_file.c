#define _GNU_SOURCE
#include "hip/elf_file.h"

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_SEGMENTS = 64, MAX_DYNAMIC_ENTRIES = 256 };

int lg_soname_number(const char *name) {
  const char *suffix = strstr(name, ".so.");
  return suffix ? atoi(suffix + strlen(".so.")) : -1;
}

static bool read_at(int descriptor, uint64_t offset, void *to, size_t bytes) {
  return pread(descriptor, to, bytes, (off_t)offset) == (ssize_t)bytes;
}

/* Whether this is the library's name, with or without the hash that auditwheel adds. */
static bool has_stem(const char *name, const char *stem) {
  size_t length = strlen(stem);
  if (strncmp(name, "lib", 3) != 0 || strncmp(name + 3, stem, length) != 0) return false;
  return name[3 + length] == '.' || name[3 + length] == '-';
}

static void keep_name(lg_elf_file *file, int64_t tag, const char name[LG_NAME_BYTES]) {
  if (tag == DT_SONAME) {
    strcpy(file->soname, name);
  } else if (has_stem(name, "amdhip64")) {
    strcpy(file->needed_runtime, name);
  } else if (has_stem(name, "rocblas")) {
    strcpy(file->needed_rocblas, name);
  } else if (has_stem(name, "hipblaslt")) {
    strcpy(file->needed_lt, name);
  }
}

/* Where in the file an address lies, or 0 if no segment holds it. */
static uint64_t offset_of(uint64_t address, const Elf64_Phdr *segments, int count) {
  for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
    uint64_t within = address - segment->p_vaddr;
    if (segment->p_type == PT_LOAD && within < segment->p_filesz) return segment->p_offset + within;
  }
  return 0;
}

static bool read_names(int descriptor, const Elf64_Phdr *dynamic, const Elf64_Phdr *segments,
                       int segment_count, lg_elf_file *file) {
  Elf64_Dyn entries[MAX_DYNAMIC_ENTRIES];
  size_t count = dynamic->p_filesz / sizeof *entries;
  if (count > MAX_DYNAMIC_ENTRIES) count = MAX_DYNAMIC_ENTRIES;
  if (!read_at(descriptor, dynamic->p_offset, entries, count * sizeof *entries)) return false;

  uint64_t strings = 0;
  for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
    if (entries[i].d_tag == DT_STRTAB) {
      strings = offset_of(entries[i].d_un.d_ptr, segments, segment_count);
    }
  }
  if (!strings) return false;

  for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
    if (entries[i].d_tag != DT_SONAME && entries[i].d_tag != DT_NEEDED) continue;
    char name[LG_NAME_BYTES] = "";
    off_t offset = (off_t)(strings + entries[i].d_un.d_val);
    if (pread(descriptor, name, sizeof name - 1, offset) <= 0) return false;
    keep_name(file, entries[i].d_tag, name);
  }
  return true;
}

static bool read_library(int descriptor, lg_elf_file *file) {
  struct stat status;
  Elf64_Ehdr header;
  Elf64_Phdr segments[MAX_SEGMENTS];
  if (fstat(descriptor, &status) != 0) return false;
  if (!read_at(descriptor, 0, &header, sizeof header)) return false;
  if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return false;
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_phnum > MAX_SEGMENTS) return false;
  if (!read_at(descriptor, header.e_phoff, segments, header.e_phnum * sizeof *segments)) return false;

  const Elf64_Phdr *dynamic = NULL;
  for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
    /* The loader maps a file that was cut short, and the process then dies of SIGBUS. */
    bool is_cut_short = segment->p_offset + segment->p_filesz > (uint64_t)status.st_size;
    if (segment->p_type == PT_LOAD && is_cut_short) return false;
    if (segment->p_type == PT_DYNAMIC) dynamic = segment;
  }
  return dynamic && read_names(descriptor, dynamic, segments, header.e_phnum, file);
}

bool lg_elf_read(const char *path, lg_elf_file *file) {
  memset(file, 0, sizeof *file);
  snprintf(file->path, sizeof file->path, "%s", path);
  snprintf(file->soname, sizeof file->soname, "%s", lg_file_name(path));
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  bool is_library = read_library(descriptor, file);
  close(descriptor);
  return is_library;
}
