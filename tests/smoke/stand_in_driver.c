/* A libcuda.so.1 that lists a GPU for each number in SMS, and can run nothing.
 *
 * SMS is in the order of the PCI bus, and each byte of a GPU's UUID is its place there. The list
 * follows CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER as NVIDIA documents them. Where the file
 * /dev/stand-in-ctl exists, only the GPUs that have a file /dev/stand-in-N are within reach.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef NAME_SUFFIX
#define NAME_SUFFIX ""
#endif

enum { NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101 };
static const int sms[] = {SMS};
enum { TOTAL = sizeof sms / sizeof *sms };
static int visible[TOTAL], visible_count;

static int list_within_reach(int *gpus) {
  int count = 0;
  for (int gpu = 0; gpu < TOTAL; gpu++) {
    char node[32];
    snprintf(node, sizeof node, "/dev/stand-in-%d", gpu);
    if (access("/dev/stand-in-ctl", F_OK) || !access(node, F_OK)) gpus[count++] = gpu;
  }
  const char *order = getenv("CUDA_DEVICE_ORDER");
  if (order && !strcmp(order, "PCI_BUS_ID")) return count;
  for (int i = 1; i < count; i++) { /* By default the fastest comes first. */
    for (int j = i; j && sms[gpus[j]] > sms[gpus[j - 1]]; j--) {
      int slower = gpus[j - 1];
      gpus[j - 1] = gpus[j];
      gpus[j] = slower;
    }
  }
  return count;
}

/* Return the GPU that an index or the start of one UUID names, or -1. */
static int resolve(const char *entry, const int *gpus, int count) {
  char *end;
  long index = strtol(entry, &end, 10);
  if (end != entry) return index >= 0 && index < count ? gpus[index] : -1;
  int found = -1;
  for (int i = 0; i < count; i++) {
    char uuid[64];
    int pair = gpus[i] * 0x101;
    snprintf(uuid, sizeof uuid, "%s-%04x%04x-%04x-%04x-%04x-%04x%04x%04x",
             strstr(NAME_SUFFIX, " MIG ") ? "MIG" : "GPU", pair, pair, pair, pair, pair, pair, pair,
             pair);
    if (strncmp(uuid, entry, strlen(entry))) continue;
    if (found >= 0) return -1;
    found = gpus[i];
  }
  return found;
}

int cuInit(unsigned flags) {
  if (INIT_STATUS) return INIT_STATUS;
#ifdef OPENS_KERNEL_NODE
  if (open("/dev/nvidiactl", O_RDONLY) < 0) return NO_DEVICE;
#endif
  const char *grant = getenv("CUDA_VISIBLE_DEVICES");
  int gpus[TOTAL], count = list_within_reach(gpus);
  visible_count = grant ? 0 : count;
  memcpy(visible, gpus, sizeof gpus);
  char *entries = strdup(grant ? grant : "");
  for (char *entry = strtok(entries, ","); entry; entry = strtok(NULL, ",")) {
    int gpu = resolve(entry, gpus, count);
    if (gpu < 0) break;
    for (int i = 0; i < visible_count; i++) {
      if (visible[i] == gpu) return free(entries), INVALID_DEVICE;
    }
    visible[visible_count++] = gpu;
  }
  free(entries);
  return visible_count ? 0 : NO_DEVICE;
}

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = visible_count, *count ? 0 : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int index) {
  return *device = index, index < visible_count ? 0 : INVALID_DEVICE;
}
int cuDeviceGetName(char *name, int size, int device) {
  return snprintf(name, size, "Stand-in %d%s", sms[visible[device]], NAME_SUFFIX), 0;
}
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, visible[device], 16), 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int sm = sms[visible[device]];
  return *value = attribute == 75 ? sm / 10 : sm % 10, 0;
}
