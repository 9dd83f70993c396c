/* What the files of the OpenCL back end share. The functions are those of backend.h. */
#ifndef SL_OPENCL_STATE_H
#define SL_OPENCL_STATE_H

#include "src/device/opencl/staging.h"

typedef struct sl_opencl {
    cl_device_id id;
    sl_staging staging;
} sl_opencl;

static inline sl_opencl *sl_opencl_of(const sl_device *device) {
    return device->state;
}

bool sl_opencl_open(sl_device *device, const shardloss_config *config,
                    const sl_placement *placement, sl_error *error);
void sl_opencl_close(sl_device *device);
bool sl_opencl_set_queue(sl_device *device, void *queue, sl_error *error);

bool sl_opencl_build(sl_device *device, sl_kernel *kernel, sl_source source, sl_error *error);
bool sl_opencl_launch(sl_device *device, sl_kernel *kernel, const void *job,
                      const sl_memory *buffers, int64_t groups, sl_error *error);
void sl_opencl_free_kernel(sl_device *device, sl_kernel *kernel);

bool sl_opencl_transfer_directly(sl_device *device, const sl_layout *layout, sl_error *error);
bool sl_opencl_begin_chunks(sl_device *device, int64_t chunks, bool waits, shardloss_event *event,
                            sl_error *error);
bool sl_opencl_transfer_chunk(sl_device *device, const sl_layout *chunk, sl_error *error);
void sl_opencl_close_staging(sl_device *device);

#endif
