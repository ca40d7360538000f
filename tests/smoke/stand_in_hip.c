/* A HIP runtime, for Linux or Windows, that lists three GPUs and can run nothing.
 *
 * It chooses among them as HIP does: by HIP_VISIBLE_DEVICES or else CUDA_VISIBLE_DEVICES, up to the
 * first entry that names no GPU. It uses no C library, so that a DLL needs only kernel32.
 */
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
__declspec(dllimport) unsigned long GetEnvironmentVariableA(const char *, char *, unsigned long);
static const char *getenv(const char *name) {
  static char value[256];
  return GetEnvironmentVariableA(name, value, sizeof value) ? value : 0;
}
#else
#define EXPORT
#include <stdlib.h>
#endif

enum { TOTAL = 3, INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_DEVICE = 101 };
/* Where hipDeviceProp_t has its fields, in HIP 6 and later, and in the older layout. */
enum { UUID_AT = 256, ARCH_AT = 1160, OLD_ARCH_AT = 396 };

static const struct {
  const char *name, *uuid, *arch;
} gpus[TOTAL] = {
    {"AMD Radeon(TM) Graphics", "0000001900000000", "gfx1036"},
    {"AMD Radeon RX 7900 XTX", "0000000300000000", "gfx1100"},
    {"AMD Instinct MI210", "0000000700000000", "gfx90a:sramecc+:xnack-"},
};

static int list_visible(int *visible) {
  const char *entry = getenv("HIP_VISIBLE_DEVICES");
  if (!entry) entry = getenv("CUDA_VISIBLE_DEVICES");
  if (!entry) entry = "0,1,2";
  int count = 0;
  for (; count < TOTAL && *entry >= '0' && *entry < '0' + TOTAL; entry += 2) {
    if (entry[1] && entry[1] != ',') break;
    visible[count++] = *entry - '0';
    if (!entry[1]) break;
  }
  return count;
}

static void copy(volatile char *to, const char *text) {
  while (*text) *to++ = *text++;
}

static int describe(char *properties, int device, int arch_at) {
  int visible[TOTAL], count = list_visible(visible);
  if (!count) return NO_DEVICE;
  if (!properties) return INVALID_VALUE;
  if (device < 0 || device >= count) return INVALID_DEVICE;
  copy(properties, gpus[visible[device]].name);
  copy(properties + arch_at, gpus[visible[device]].arch);
  if (arch_at == ARCH_AT) copy(properties + UUID_AT, gpus[visible[device]].uuid);
  return 0;
}

EXPORT int hipGetDeviceCount(int *count) {
#ifdef CRASHES
  abort();
#endif
  int visible[TOTAL];
  *count = list_visible(visible);
  return *count ? 0 : NO_DEVICE;
}

EXPORT int hipGetDeviceProperties(char *properties, int device) {
  return describe(properties, device, OLD_ARCH_AT);
}

#if HIP_MAJOR >= 6
EXPORT int hipGetDevicePropertiesR0600(char *properties, int device) {
  return describe(properties, device, ARCH_AT);
}
#endif

EXPORT int hipDriverGetVersion(int *version) {
  *version = HIP_MAJOR * 10000000 + 2 * 100000 + 12345;
  return 0;
}
