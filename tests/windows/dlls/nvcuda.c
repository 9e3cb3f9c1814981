/* A driver that shows one GPU unless the Win32 environment hides it. */

unsigned GetEnvironmentVariableA(const char *name, char *value, unsigned size);

enum { SUCCESS = 0, NO_DEVICE = 100 };

int cuInit(unsigned flags) {
    /* On the stack, since Linux's compiler cannot lay out a DLL's data. */
    char name[] = "CUDA_VISIBLE_DEVICES", value[64];
    return GetEnvironmentVariableA(name, value, sizeof value) && value[0] == '-' ? NO_DEVICE : SUCCESS;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return SUCCESS;
}
