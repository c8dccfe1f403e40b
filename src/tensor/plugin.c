/* Loads the CUDA device from its own library, so that one binary starts on any machine. */
#include "tensor/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libwick-cuda.so"

const char *wick_version(void)
{
    return WICK_VERSION;
}

/* The file that holds this code: the shared library if there is one, otherwise the program. */
static bool own_path(char path[PATH_MAX])
{
    static const char anchor = 0;
    Dl_info info;
    const bool in_library = dladdr(&anchor, &info) && strstr(info.dli_fname, "libwick.so");
    return realpath(in_library ? info.dli_fname : "/proc/self/exe", path) != NULL;
}

static bool find_library(char *path, size_t size)
{
    static const char *const places[] = {"", "/..", "/../lib"};
    const char *chosen = getenv("WICK_CUDA_LIBRARY");
    if (chosen)
        return snprintf(path, size, "%s", chosen) > 0;
    char folder[PATH_MAX];
    if (!own_path(folder))
        return false;
    *strrchr(folder, '/') = '\0';
    for (int i = 0; i < WICK_LENGTH(places); i++) {
        snprintf(path, size, "%s%s/" LIBRARY, folder, places[i]);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

static void set_error(const char *message)
{
    wick_set_error("%s", message);
}

wick_status wick_cuda_open(int index, wick_precision precision, wick_device **device)
{
    char path[PATH_MAX + 64];
    if (!find_library(path, sizeof path))
        return wick_fail(WICK_FAILED, "this build has no CUDA device (" LIBRARY "); install the "
                                      "CUDA Toolkit and cuDNN 9, then build again");
    /* Asked first, since it is quick: cuDNN and cuBLAS are hundreds of megabytes to map. */
    if (!dlopen("libcuda.so.1", RTLD_LAZY))
        return wick_fail(WICK_FAILED, "no NVIDIA driver is installed (libcuda.so.1 is missing)");
    /* Never closed: the CUDA runtime's exit handlers live in it. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return wick_fail(WICK_FAILED,
                         "cannot load the CUDA device: %s; install cuDNN 9 and cuBLAS, or add "
                         "their folder to LD_LIBRARY_PATH",
                         dlerror());
    const wick_device_plugin *plugin = dlsym(library, "wick_plugin");
    if (!plugin || strcmp(plugin->version, WICK_VERSION) != 0)
        return wick_fail(WICK_FAILED, "%s is not from Wick " WICK_VERSION "; build it again", path);
    return plugin->open(index, precision, set_error, device);
}
