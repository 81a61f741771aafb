/* The calls that PyTorch and cnncalc make to NVML, the library behind nvidia-smi. */
#include <string.h>

#include "machine.h"

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6 };

int nvmlInit(void) { return SUCCESS; }
int nvmlInit_v2(void) { return SUCCESS; }
int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strncpy(text, "simulated", size); return SUCCESS; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = machine.driver_version; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = machine.installed_cards; return SUCCESS; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **card) { *card = &machine; return SUCCESS; }
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NOT_SUPPORTED; }

int nvmlDeviceGetHandleByUUID(const char *uuid, void **card) {
  *card = &machine;
  return strncmp(uuid, "GPU-", 4) || strlen(uuid) != 40 || machine.is_mig ? NOT_FOUND : SUCCESS;
}

int nvmlDeviceGetCurrentClocksEventReasons(void *card, unsigned long long *flags) {
  *flags = machine.throttle_flags;
  return SUCCESS;
}

/* PyTorch calls this for its out-of-memory message. */
int nvmlDeviceGetComputeRunningProcesses(void *card, unsigned *count, void *processes) {
  *count = 0;
  return machine.is_mig ? NO_PERMISSION : SUCCESS;
}
