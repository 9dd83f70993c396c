/* One call of the fused output layer. The rows are cut into *chunks*, whose logits are held whole,
 * and the shard's classes into *tiles*, each of which takes one product. */
#ifndef SL_LAYER_H
#define SL_LAYER_H

#include <shardloss/training.h>

#include "src/loss/driver.h"
#include "src/training/reach.h"

/* The public calls' arguments, unchecked. */
typedef struct sl_layer_request {
    const shardloss_linear *layer;
    sl_request loss;        /* with the caller's own problem and results */
    uint64_t extra_options; /* for the ranks to agree on */
} sl_layer_request;

enum {
    SL_HIDDEN,
    SL_WEIGHT,
    SL_BIAS,
    SL_TEACHER_HIDDEN,
    SL_TEACHER_WEIGHT,
    SL_TEACHER_BIAS,
    SL_HIDDEN_GRADIENT, /* from here on, outputs */
    SL_WEIGHT_GRADIENT,
    SL_BIAS_GRADIENT,
    SL_GRADIENT_REST,
    SL_FIRST_MOMENT,
    SL_SECOND_MOMENT,
    SL_LAYER_TENSORS,
    SL_HEAD_TENSORS = SL_TEACHER_HIDDEN
};

/* The matrices that a call works with. They are f32 but where it says otherwise. */
enum {
    /* Each head has these. */
    SL_CHUNK_HIDDEN, /* of the factors' type */
    SL_CHUNK_LOGITS,
    SL_WIDE_BIAS,
    SL_ROW_FACTORS, /* 1 over the lengths of the chunk's hidden states */
    SL_CLASS_FACTORS,
    SL_HEAD_MATRICES,

    SL_CHUNK_ONES = 2 * SL_HEAD_MATRICES, /* times the logits' gradient, it gives the bias's */
    SL_BIAS_SUM,
    SL_HIDDEN_SUM, /* of all rows where the ranks sum it, and otherwise of a chunk */
    SL_WEIGHT_SUM, /* from chunk to chunk: a 16-bit gradient's rest, or an update's gradient */
    SL_ROW_PICKS,  /* the host's copy */
    SL_LOAN,       /* the teacher's rows on their way between ranks */
    /* Each worker has a part of these. */
    SL_HIDDEN_SHARES, /* but the first worker's share is the sum itself */
    SL_WEIGHT_TILES,  /* of the factors' type, like the next */
    SL_SLOPE_TILES,   /* a slope is an element of the logits' gradient */
    SL_GRADIENT_TILES,
    SL_MULTIPLES,
    SL_MATRICES
};

enum {
    SL_LOAN_ROWS = 256,
    SL_PIECES = 3 /* the rows that a rank has, and those that it borrows before and after them */
};

/* The student's layer, or the teacher's. */
typedef struct sl_head {
    int64_t features; /* H */
    int factor_type;  /* in which its products take their factors */
    bool allows_tf32;
    sl_matrix hidden;
    /* The rows for the shard's classes, in order. */
    sl_matrix weights[SL_PIECES], biases[SL_PIECES];
    sl_matrix *matrices;
    /* Where the host multiplies for a device with its own memory: the logits' offset there. */
    int64_t logits_on_device;
} sl_head;

typedef struct sl_layer {
    sl_call call;
    sl_reach reach;

    /* Set by the checks. */
    const sl_layer_request *request;
    shardloss_linear given;
    shardloss_adamw update;
    sl_staged tensors[SL_LAYER_TENSORS];
    sl_tensor weight_rows;
    int64_t classes; /* of the shard, with its padding */
    int head_count;
    sl_head heads[2];
    /* What the loss is given. Its logits have only a shape. */
    shardloss_problem problem;
    shardloss_results results;
    DLTensor logits;
    int64_t logits_shape[SL_MOST_AXES];

    /* Set by the plan. */
    int workers;
    int64_t tile; /* classes */
    sl_matrix matrices[SL_MATRICES];
    bool uses_workspace; /* for those, and not the context's own memory */
    int64_t matrices_offset, matrices_bytes, live_rows_offset;
    sl_picks weight_picks;

    /* Set as it runs. */
    int64_t rows; /* that the chunks cover */
    sl_matrix views[SL_LAYER_TENSORS];
    sl_row_map maps[SL_LAYER_TENSORS];
} sl_layer;

typedef struct sl_range {
    int64_t first, count;
} sl_range;

static inline sl_range sl_share_of(int64_t total, int64_t part, int64_t parts) {
    return (sl_range){total / parts * part + sl_min(part, total % parts),
                      total / parts + (part < total % parts)};
}

/* For the collectives: NULL in a blocking call. */
static inline const shardloss_steps *sl_steps_of(const sl_call *call) {
    return sl_is_queued(call) ? &call->steps : NULL;
}

static inline bool sl_layer_has(const sl_layer *layer, int tensor) {
    return layer->tensors[tensor].given.name != NULL;
}

static inline bool sl_layer_adds(const sl_layer *layer, int tensor) {
    return tensor >= SL_HIDDEN_GRADIENT &&
           (layer->given.add & 1 << (tensor - SL_HIDDEN_GRADIENT)) != 0;
}

static inline bool sl_layer_writes(const sl_layer *layer, int tensor) {
    return tensor >= SL_HIDDEN_GRADIENT || (tensor == SL_WEIGHT && layer->given.update);
}

static inline bool sl_wants_weight_gradient(const sl_layer *layer) {
    return sl_layer_has(layer, SL_WEIGHT_GRADIENT) || layer->given.update;
}

static inline bool sl_sums_over_ranks(const sl_layer *layer) {
    return sl_layer_has(layer, SL_HIDDEN_GRADIENT) && !layer->given.unsummed &&
           sl_ranks(&layer->call) > 1;
}

/* check.c */

/* Checks what needs no loss, and returns what to ask of the loss; that is so after a failure too.
 * With `shapes_only`, the tensors need no data. `layer` starts as all zeros. */
sl_request sl_check_layer(sl_layer *layer, shardloss_context *context,
                          const sl_layer_request *request, bool shapes_only);

/* Once the loss has checked its own tensors. */
bool sl_check_layer_overlap(const sl_layer *layer);

/* `what` is the subject of the message. */
bool sl_check_can_sum(const sl_call *call, const char *what);

/* plan.c */

/* The loss's `extend`: chooses where the products run, the chunks and the tiles, and takes memory.
 */
bool sl_plan_layer(sl_call *call, void *layer);

/* Once the loss has begun: gives the matrices their places, and stages and views the tensors. */
void sl_lay_out_layer(sl_layer *layer);

/* teacher.c */

/* A hash of what the call is going to believe of the ranks' teachers. */
uint64_t sl_known_teachers(const sl_layer *layer);

/* Collective. Sets the teacher's pieces. False if all ranks have failed. */
bool sl_place_teacher(sl_layer *layer);

/* logits.c */

/* One worker's tiles of a head, in turn. Start from all zeros. */
typedef struct sl_tiles {
    sl_range classes;
    sl_matrix weight; /* their rows, where they lie */
} sl_tiles;

bool sl_next_tile(const sl_layer *layer, const sl_head *head, int worker, sl_tiles *tiles);

/* The first rows of a worker's part of a matrix. */
sl_matrix sl_part_of(const sl_layer *layer, int which, int worker, int64_t rows);

/* The tile of the weight as a product can read it. */
sl_matrix sl_weight_factor(const sl_algebra *algebra, const sl_layer *layer, const sl_head *head,
                           int worker, sl_matrix weight);

void sl_begin_logits(const sl_layer *layer);
void sl_make_logits(const sl_layer *layer, sl_range chunk);

/* gradients.c */

void sl_begin_gradients(const sl_layer *layer);
/* Takes the gradient that has replaced the chunk's logits. */
void sl_add_gradients(const sl_layer *layer, sl_range chunk);
/* Collective. Completes the gradients. False if all ranks have failed. */
bool sl_end_gradients(const sl_layer *layer);

/* layer.c */

/* Both ignore gather_rows. Measuring leaves the workspace's size in layer->call. */
void sl_run_layer(shardloss_context *context, const sl_layer_request *request);
bool sl_measure_layer(sl_layer *layer, shardloss_context *context, const sl_layer_request *request,
                      bool shapes_only);

/* Sets the numbers in the caller's shardloss_results, if there is one. */
void sl_return_results(const sl_layer *layer);

/* gathered.c: the same two, with gather_rows. */

void sl_run_gathered(shardloss_context *context, const sl_layer_request *request);
bool sl_measure_gathered(sl_layer *layer, shardloss_context *context,
                         const sl_layer_request *request);

#endif
