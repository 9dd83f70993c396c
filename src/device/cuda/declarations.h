/* The part of NVIDIA's driver and of NVRTC that the library uses, so that it builds without CUDA.
 * tests/cuda/toolkit.sh holds each line against the toolkit's own headers. The toolkit's enums
 * appear here as unsigned. */
#ifndef SL_CUDA_DECLARATIONS_H
#define SL_CUDA_DECLARATIONS_H

#include <stddef.h>

/* clang-format off */
#define SL_CUDA_CONSTANTS(C) \
    C(CUDA_SUCCESS, 0) \
    C(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    C(CUDA_ERROR_INVALID_CONTEXT, 201) \
    C(CUDA_ERROR_NOT_READY, 600) \
    C(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
    C(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    C(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38) \
    C(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    C(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    C(CU_EVENT_DISABLE_TIMING, 2) \
    C(CU_STREAM_NON_BLOCKING, 1) \
    C(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
    C(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    C(NVRTC_SUCCESS, 0)

#define SL_DRIVER_FUNCTIONS(F) \
    F(cuInit) F(cuDriverGetVersion) F(cuGetErrorName) F(cuDeviceGetCount) F(cuDeviceGet) \
    F(cuDeviceGetName) F(cuDeviceGetAttribute) F(cuDeviceTotalMem_v2) F(cuDevicePrimaryCtxRetain) \
    F(cuCtxPushCurrent_v2) F(cuCtxPopCurrent_v2) F(cuCtxSynchronize) F(cuStreamCreate) \
    F(cuStreamDestroy_v2) F(cuStreamSynchronize) F(cuStreamIsCapturing) \
    F(cuThreadExchangeStreamCaptureMode) F(cuMemAlloc_v2) F(cuMemFree_v2) F(cuMemAllocHost_v2) \
    F(cuMemFreeHost) F(cuMemcpyHtoDAsync_v2) F(cuMemcpyDtoHAsync_v2) F(cuMemcpyDtoDAsync_v2) \
    F(cuEventCreate) F(cuEventDestroy_v2) F(cuEventRecord) F(cuEventQuery) F(cuEventSynchronize) \
    F(cuModuleLoadData) F(cuModuleUnload) F(cuModuleGetFunction) F(cuLaunchKernel) \
    F(cuLaunchHostFunc)

#define SL_NVRTC_FUNCTIONS(F) \
    F(nvrtcVersion) F(nvrtcGetErrorString) F(nvrtcGetNumSupportedArchs) F(nvrtcGetSupportedArchs) \
    F(nvrtcCreateProgram) F(nvrtcDestroyProgram) F(nvrtcCompileProgram) F(nvrtcGetProgramLogSize) \
    F(nvrtcGetProgramLog) F(nvrtcGetCUBINSize) F(nvrtcGetCUBIN) F(nvrtcGetPTXSize) F(nvrtcGetPTX)
/* clang-format on */

#define SL_CUDA_CONSTANT(name, value) name = (value),

#ifndef CUDA_VERSION
enum { SL_CUDA_CONSTANTS(SL_CUDA_CONSTANT) };
typedef unsigned CUresult;
#endif

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct _nvrtcProgram *nvrtcProgram; /* NOLINT(bugprone-reserved-identifier,cert-*) */

#define CU_STREAM_LEGACY ((CUstream)0x1)

CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuGetErrorName(CUresult code, const char **name);
CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGet(CUdevice *device, int ordinal);
CUresult cuDeviceGetName(char *name, int bytes, CUdevice device);
CUresult cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice device);
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuCtxSynchronize(void);
CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamDestroy_v2(CUstream stream);
CUresult cuStreamSynchronize(CUstream stream);
CUresult cuStreamIsCapturing(CUstream stream, unsigned *status);
CUresult cuThreadExchangeStreamCaptureMode(unsigned *mode);
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuMemAllocHost_v2(void **host, size_t bytes);
CUresult cuMemFreeHost(void *host);
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream);
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventDestroy_v2(CUevent event);
CUresult cuEventRecord(CUevent event, CUstream stream);
CUresult cuEventQuery(CUevent event);
CUresult cuEventSynchronize(CUevent event);
CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuModuleUnload(CUmodule module);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra);
CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument);

unsigned nvrtcVersion(int *major, int *minor);
const char *nvrtcGetErrorString(unsigned code);
unsigned nvrtcGetNumSupportedArchs(int *count);
unsigned nvrtcGetSupportedArchs(int *architectures);
unsigned nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                            int header_count, const char *const *headers,
                            const char *const *header_names);
unsigned nvrtcDestroyProgram(nvrtcProgram *program);
unsigned nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options);
unsigned nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes);
unsigned nvrtcGetProgramLog(nvrtcProgram program, char *log);
unsigned nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes);
unsigned nvrtcGetCUBIN(nvrtcProgram program, char *image);
unsigned nvrtcGetPTXSize(nvrtcProgram program, size_t *bytes);
unsigned nvrtcGetPTX(nvrtcProgram program, char *image);

#endif
