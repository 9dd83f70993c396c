/* Preloaded into a program, saves each OpenCL program that it builds in $SHARDLOSS_CAPTURE: a
 * comment with the options, then the source. compile.py builds and uses it. */
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void save(cl_program program, const char *options) {
    static char source[1 << 20];
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/XXXXXX.cl", getenv("SHARDLOSS_CAPTURE"));
    int file = mkstemps(path, 3);
    if (file < 0 || clGetProgramInfo(program, CL_PROGRAM_SOURCE, sizeof source, source, NULL) ||
        dprintf(file, "// %s\n%s", options, source) < 0)
        abort();
}

cl_int clBuildProgram(cl_program program, cl_uint num_devices, const cl_device_id *device_list,
                      const char *options, void (*pfn_notify)(cl_program, void *),
                      void *user_data) {
    __typeof__(clBuildProgram) *build = dlsym(RTLD_NEXT, "clBuildProgram");
    save(program, options);
    return build(program, num_devices, device_list, options, pfn_notify, user_data);
}
