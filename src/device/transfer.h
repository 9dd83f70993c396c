/* Transfers between the host and a device's own memory, in the queue's order. One that is not a
 * single run goes in chunks, through pinned memory. */
#ifndef SL_TRANSFER_H
#define SL_TRANSFER_H

#include "src/device/event.h"
#include "src/device/layout.h"

int64_t sl_chunk_bytes(const sl_device *device);

/* Whether one contiguous run needs no chunks, for a caller that `waits` for it or does not. */
bool sl_can_transfer_directly(const sl_device *device, bool waits);
bool sl_transfer_directly(sl_device *device, const sl_layout *layout, sl_error *error);

/* Enqueues a copy of one contiguous run between two places in the device's memory. */
bool sl_copy_within_device(sl_device *device, const sl_layout *layout, sl_error *error);

/* Allocates all that a transfer of so many chunks needs. If the caller `waits` for it anyway, the
 * host's part may be done on the caller's thread. */
bool sl_begin_chunks(sl_device *device, int64_t chunks, bool waits, shardloss_event *event,
                     sl_error *error);

/* Enqueues one chunk, in either direction. Its side on the device is packed. */
bool sl_transfer_chunk(sl_device *device, const sl_layout *chunk, sl_error *error);

#endif
