/* One call of an operation on logits: what was asked, what checking it found, and its memory. */
#ifndef SL_CALL_H
#define SL_CALL_H

#include <shardloss/queued.h>

#include "src/loss/memory.h"
#include "src/loss/walker.h"

#include "kernels/rows.h"

typedef struct sl_call sl_call;

/* The public calls' arguments, unchecked. */
typedef struct sl_request {
    const shardloss_problem *problem;
    const shardloss_upstream *upstream;
    shardloss_results *results;
    const shardloss_steps *steps; /* NULL for a blocking call */
    shardloss_output kind;        /* without steps, like the next */
    const DLTensor *output_gradient;
    DLTensor *output;
    bool emits;
    bool is_backward; /* so the logits may be an earlier output */
    /* Emit uses saved records, which are these or the steps'. Nothing is scanned or sent. */
    bool from_saved;
    const void *saved;
    size_t saved_size;
    bool is_step; /* the caller carries the message, so one step is all that this call takes */
    bool only_finishes;
    bool measures;
    bool is_topk;
    int64_t k;

    /* For an operation that makes its logits a tile at a time. The problem's logits and teacher
     * then give only a type and a shape, with the classes last. A tile has call->count columns, is
     * emitted in place, and needs no `output`. */
    bool by_tiles;
    bool labels_only_mark; /* ignored rows, and are no target */
    /* Or NULL. It runs once the shard has a place, which is a guess if call->unplaced is set, and
     * may run again. It can check more, call sl_workspace_add, and set extra_options, tile_strides
     * and tile_rows. A blocking call takes the least tile_rows of all ranks; in a queued one they
     * must be the same. */
    bool (*extend)(sl_call *call, void *user);
    void *user;
} sl_request;

/* A run of rows. With by_tiles, their logits and teacher's logits are at these places. */
typedef struct sl_tile {
    int64_t first_row, rows;
    sl_place logits, other;
} sl_tile;

/* The steps' buffers follow the lists, since they are reached in the same way. */
enum { SL_MESSAGE = LISTS, SL_MESSAGES, SL_SAVED, SL_SMALL_TENSORS };

/* A first round is scanned only where there is a second. */
enum { SL_PREPARE, SL_FINISH, SL_FIRST_ROUND, SL_SCAN, SL_EMIT, SL_BOTH, SL_SELECT, SL_KERNELS };

enum {
    SL_PREPARE_BUFFERS = 2 + TARGET_LISTS + UPSTREAM_LISTS + 2,
    SL_FINISH_BUFFERS = 2 + TARGET_LISTS + RESULT_LISTS + 2
};

/* Offsets from `base`, or ABSENT. */
typedef struct sl_workspace {
    sl_place base;
    int64_t bytes;
    int64_t verdict, tallies, order, parts, scratch;
    job_tables tables;
    /* Of those that a kernel cannot use where they lie, and of buffers that the caller left out. */
    int64_t copies[SL_SMALL_TENSORS];
} sl_workspace;

struct sl_call {
    shardloss_context *context;
    sl_error *error;
    sl_loss_memory *memory;
    sl_request request;
    shardloss_problem problem;
    shardloss_upstream upstream;
    shardloss_results results;
    shardloss_steps steps;

    /* Set by the checks. */
    sl_tensor views[VIEWS];
    sl_tensor small[SL_SMALL_TENSORS];
    sl_tensor given_workspace;
    int axis;
    int64_t rows, width;
    int64_t labels_a_row;
    int64_t k; /* of the top classes, or 0 */
    int features;
    bool wide; /* arithmetic is f64 */
    bool scans;
    bool waits; /* for the device, and so returns a fault as its error */

    /* Set with the shard's place. */
    job_place place;
    bool unplaced;
    int64_t start, count, vocabulary; /* count is the width without the padding */

    /* Set by the plan. */
    uint64_t extra_options; /* for the ranks to agree on */
    int64_t
        tile_strides[VIEWS]; /* not 0: the view is held a tile at a time, in rows so far apart */
    int64_t tile_rows;
    int64_t mirror_rows, mirrored_row; /* that the mirrors have room for, and their first */
    const sl_walker *walker;
    sl_walk walk;
    sl_kernel *kernels[SL_KERNELS]; /* those that it will launch */
    sl_workspace workspace;
    bool measures; /* the plan is only for its size */

    /* Set as it runs. */
    double clock;        /* when the step that is being timed began */
    job_summary verdict; /* as last read */
    bool is_combined;    /* the first message carried the batch's records */
    bool is_ordered;
    int64_t active;
    const int64_t *host_order;
};

static inline bool sl_has(const sl_call *call, int features) {
    return (call->features & features) != 0;
}

static inline bool sl_failed(const sl_call *call) {
    return call->error->status != SHARDLOSS_OK;
}

static inline bool sl_is_queued(const sl_call *call) {
    return call->request.steps != NULL;
}

static inline int sl_ranks(const sl_call *call) {
    return call->context->group.ranks;
}

static inline int64_t sl_real_size(const sl_call *call) {
    return call->wide ? sizeof(double) : sizeof(float);
}

static inline sl_tile sl_whole_batch(const sl_call *call) {
    return (sl_tile){.rows = call->rows};
}

/* Takes `bytes` of the workspace, which is not yet allocated, and returns their offset. */
static inline int64_t sl_workspace_add(sl_call *call, int64_t bytes) {
    enum { ALIGNMENT = 128 };
    int64_t offset = call->workspace.bytes;
    call->workspace.bytes += sl_round_up(bytes, ALIGNMENT);
    return offset;
}

static inline sl_place sl_workspace_at(const sl_call *call, int64_t offset) {
    return sl_place_after(call->workspace.base, offset);
}

#endif
