#include "src/device/backend.h"

/* A larger chunk spreads the cost of its commands, pins more memory, and takes longer to start the
 * pipeline. A simulator keeps a record for every byte. */
int64_t sl_chunk_bytes(const sl_device *device) {
    return device->is_simulator ? 4 << 10 : 4 << 20;
}

sl_run sl_run_of(const sl_layout *layout) {
    bool reads = layout->from.memory != NULL;
    const sl_side *remote = reads ? &layout->from : &layout->to;
    const sl_side *local = reads ? &layout->to : &layout->from;
    return (sl_run){{remote->memory, remote->offset},
                    local->host + local->offset,
                    sl_layout_elements(layout) * layout->to.size,
                    reads ? SL_TO_HOST : SL_TO_DEVICE};
}

bool sl_can_transfer_directly(const sl_device *device, bool waits) {
    return waits || !device->driver.calls->direct_transfers_wait;
}

bool sl_transfer_directly(sl_device *device, const sl_layout *layout, sl_error *error) {
    return device->driver.calls->transfer_directly(device, layout, error);
}

bool sl_copy_within_device(sl_device *device, const sl_layout *layout, sl_error *error) {
    return device->driver.calls->copy_within(device, sl_side_place(&layout->from),
                                             sl_side_place(&layout->to),
                                             sl_layout_elements(layout) * layout->to.size, error);
}

bool sl_begin_chunks(sl_device *device, int64_t chunks, bool waits, shardloss_event *event,
                     sl_error *error) {
    return device->driver.calls->begin_chunks(device, chunks, waits, event, error);
}

bool sl_transfer_chunk(sl_device *device, const sl_layout *chunk, sl_error *error) {
    return device->driver.calls->transfer_chunk(device, chunk, error);
}
