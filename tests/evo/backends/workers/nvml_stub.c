/* Stands in for libnvidia-ml.so.1. STUB_GPUS has a letter a GPU: "m" if MIG divides it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9 };

int nvmlInitWithFlags(unsigned flags) { return getenv("STUB_GPUS") ? SUCCESS : DRIVER_NOT_LOADED; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = strlen(getenv("STUB_GPUS"));
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, char **handle) {
    *handle = getenv("STUB_GPUS") + index;
    return SUCCESS;
}

int nvmlDeviceGetUUID(char *handle, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-card%d", (int)(handle - getenv("STUB_GPUS")));
    return SUCCESS;
}

int nvmlDeviceGetMigMode(char *handle, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return *handle == 'm' ? SUCCESS : NOT_SUPPORTED;
}
