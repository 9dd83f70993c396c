/* What a context keeps for moving data. */
#ifndef SL_MOVER_H
#define SL_MOVER_H

#include "src/device/staging.h"

typedef struct sl_mover {
    sl_events events;
    sl_staging staging;
    sl_buffer chunk;   /* on the device, in the host's order */
    sl_buffer scratch; /* of the cpu shape's work-items */
    sl_buffer mirrors; /* of tensors that the multiplexing kernel cannot reach */
    sl_scratch heads;
} sl_mover;

/* Waits for the work in flight. */
void sl_mover_close(sl_device *device, sl_mover *mover);

#endif
