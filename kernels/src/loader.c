#include "loader.h"

#include <string.h>

#include "os.h"

static ltgemm_status bind_symbols(const lg_library *library, const char *path, ltgemm_report *report) {
  void *handle = lg_os_open(path ? path : library->file_name, report);
  if (!handle) return LTGEMM_UNAVAILABLE;
  for (const lg_symbol *symbol = library->symbols; symbol->name; symbol++) {
    void *address = lg_os_symbol(handle, symbol->name);
    if (!address) {
      return lg_say(report, LTGEMM_UNAVAILABLE, "%s has no %s", library->file_name, symbol->name);
    }
    memcpy(symbol->slot, &address, sizeof address);
  }
  return LTGEMM_OK;
}

ltgemm_status lg_library_load(lg_library *library, const char *path, ltgemm_report *report) {
  lg_os_lock_shared();
  if (lg_attempt_due(&library->attempt)) {
    library->attempt.status = bind_symbols(library, path, &library->attempt.report);
  }
  lg_os_unlock_shared();
  return lg_attempt_result(&library->attempt, report);
}
