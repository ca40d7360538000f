/* Vendor libraries, opened at run time so that ltgemm loads on a machine with none of them. */
#pragma once

#include "config.h"
#include "report.h"

/* Vendors rename functions with macros (cuMemAlloc is cuMemAlloc_v2), so expand before quoting. */
#define LG_QUOTE_(text) #text
#define LG_QUOTE(text) LG_QUOTE_(text)

/* For lists of the form FUNCTIONS(X): the fields of a struct `api`, and the symbols that fill it. */
#if defined(__cplusplus)
#define LG_FIELD(function) decltype(::function) *function;
#else
#define LG_FIELD(function) __typeof__(&function) function;
#endif
#define LG_SYMBOL(function) {LG_QUOTE(function), &api.function},

typedef struct {
  const char *name;
  void *slot;
} lg_symbol;

typedef struct {
  const char *file_name;
  const lg_symbol *symbols; /* up to one with no name */
  lg_attempt attempt;
} lg_library;

#define LG_LIBRARY(file_name, symbols) {file_name, symbols, {0, LTGEMM_OK, {LTGEMM_ROUTE_AUTO, ""}}}

#if LTGEMM_WINDOWS
#define LG_BY_SYSTEM(posix, windows) windows
#else
#define LG_BY_SYSTEM(posix, windows) posix
#endif

/* Fill every slot, the first time that any thread asks. The library is the file at `path`, or
 * whichever the system finds if that is NULL. */
ltgemm_status lg_library_load(lg_library *library, const char *path, ltgemm_report *report);
