/* Memory where the work is done, on the host or on the device, and callers' tensors put there. */
#ifndef SL_TRAINING_REACH_H
#define SL_TRAINING_REACH_H

#include "src/context/context.h"
#include "src/device/products/algebra.h"

/* It grows and is reused, and starts as all zeros. */
typedef struct sl_room {
    sl_scratch on_host;
    sl_buffer on_device;
} sl_room;

enum { SL_MOST_STAGED = 12 }; /* tensors of one call */

enum {
    SL_ROOM_MATRICES,
    SL_ROOM_PICKS,
    SL_ROOM_BORROWED,
    SL_ROOM_GATHERED,
    SL_ROOM_STAGED, /* and those that follow */
    SL_ROOMS = SL_ROOM_STAGED + SL_MOST_STAGED
};

/* What a context keeps from call to call. */
typedef struct sl_training {
    sl_blas host_blas, device_blas;
    sl_room rooms[SL_ROOMS];
    /* The ranks' shards of the teacher, as last learnt, and a hash of this rank's own. */
    sl_scratch teachers;
    uint64_t teachers_key;
} sl_training;

typedef struct sl_reach {
    shardloss_context *context;
    sl_training *kept;
    sl_algebra algebra;
} sl_reach;

/* Errors go to the context. As with the algebra, the rest do nothing once there is one. */
bool sl_reach_open(sl_reach *reach, shardloss_context *context, bool on_host);

/* Growing does not keep the contents. */
sl_place sl_reserve_room(const sl_reach *reach, int room, int64_t bytes);

/* A caller's tensor, and the same memory or a packed copy, in the algebra's reach. */
typedef struct sl_staged {
    sl_tensor given, near;
    bool is_copy;
} sl_staged;

/* Absent and empty tensors count as there. */
bool sl_all_on_host(const sl_staged *tensors, int count);

/* `number` picks the room for a copy, which gets the values if `read`. */
void sl_stage(const sl_reach *reach, sl_staged *tensor, int number, bool read);

/* Brings an output's values back to the caller. */
void sl_write_back(const sl_reach *reach, const sl_staged *tensor);

/* Before the host touches memory that earlier work in the queue may be using. */
void sl_await_queue(const sl_reach *reach);

/* Checks that the tensor is a list of rising int64 numbers below `rows`, for which it waits, and
 * puts it in reach. An absent one picks nothing out. */
sl_picks sl_stage_picks(const sl_reach *reach, const sl_tensor *list, int64_t rows);

#endif
