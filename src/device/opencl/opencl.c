/* Loading OpenCL, and its errors. */
#include "src/device/opencl/opencl.h"

#include <dlfcn.h>
#include <pthread.h>

struct sl_opencl_functions sl_cl;
static sl_error load_error;

/* A program that has OpenCL already, or is run by a simulator, must get that one. */
static void load(void) {
    static const char *const names[] = {SL_OPENCL_FUNCTIONS(SL_FUNCTION_NAME) NULL};
    void *library = RTLD_DEFAULT;
    if (dlsym(library, "clGetPlatformIDs") || (library = dlopen("libOpenCL.so.1", RTLD_NOW)))
        sl_find_functions(library, "libOpenCL.so.1", names, &sl_cl, &load_error);
    else
        sl_set_error(&load_error, SHARDLOSS_DEVICE_ERROR,
                     "no OpenCL device: libOpenCL.so.1 is missing. Install your GPU's OpenCL "
                     "driver, or PoCL for the CPU (Debian and Ubuntu: apt-get install "
                     "pocl-opencl-icd ocl-icd-libopencl1)");
}

bool sl_opencl_load(sl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return load_error.status == SHARDLOSS_OK ||
           sl_fail(error, load_error.status, "%s", load_error.message);
}

bool sl_opencl_ok(cl_int code, const char *what, sl_error *error) {
    if (code == CL_SUCCESS)
        return true;
    if (code == CL_OUT_OF_HOST_MEMORY || code == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "%s ran out of memory (OpenCL error %d)",
                       what, code);
    return sl_fail(error, SHARDLOSS_DEVICE_ERROR, "%s failed (OpenCL error %d)", what, code);
}
