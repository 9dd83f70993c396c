/* The teacher's rows for this shard's classes. A teacher that is padded differently is sharded
 * differently, so a rank borrows from the others the rows that it lacks. */
#include <inttypes.h>

#include "src/training/layer.h"

/* What each rank tells the others. */
typedef struct shards {
    sl_range student; /* without its padding */
    sl_range teacher; /* its first class may be SHARDLOSS_RANK_ORDER */
} shards;

static int64_t end_of(sl_range range) {
    return range.first + range.count;
}

static shards own_shards(const sl_layer *layer) {
    const sl_call *call = &layer->call;
    int64_t start = layer->given.teacher_start;
    return (shards){{call->start, call->count},
                    {start == SHARDLOSS_RANK_ORDER ? call->problem.start : start,
                     layer->tensors[SL_TEACHER_WEIGHT].given.shape[0]}};
}

static uint64_t key_of(const sl_layer *layer) {
    shards own = own_shards(layer);
    return sl_hash(layer->call.vocabulary, &own, sizeof own) | 1;
}

/* A call that does not wait believes what the last one with the same shards learnt. */
static bool remembers(const sl_layer *layer) {
    return layer->head_count > 1 && !layer->call.waits &&
           layer->reach.kept->teachers_key == key_of(layer);
}

uint64_t sl_known_teachers(const sl_layer *layer) {
    size_t bytes = sl_ranks(&layer->call) * sizeof(shards);
    return remembers(layer) ? sl_hash(0, layer->reach.kept->teachers.data, bytes) : 0;
}

static bool learn_shards(const sl_layer *layer) {
    const sl_call *call = &layer->call;
    sl_training *kept = layer->reach.kept;
    sl_device *device = &call->context->device;
    int ranks = sl_ranks(call);
    shards own = own_shards(layer);
    sl_place mine = layer->matrices[SL_LOAN].place, gathered = sl_place_after(mine, sizeof own);
    kept->teachers_key = 0;
    if (sl_scratch_reserve(&kept->teachers, ranks * sizeof own, call->error))
        sl_device_write(device, mine, &own, sizeof own, call->error);
    shards *all = kept->teachers.data;
    if (!sl_gather_places(call->context, sl_steps_of(call), mine, gathered, sizeof own) ||
        !sl_device_read(device, gathered, all, ranks * sizeof own, call->error))
        return false;
    for (int64_t rank = 0, before = 0; rank < ranks; before += all[rank++].teacher.count)
        if (all[rank].teacher.first == SHARDLOSS_RANK_ORDER)
            all[rank].teacher.first = before;
    kept->teachers_key = key_of(layer);
    return true;
}

/* The student's classes before the teacher's, among them, and after them. */
static void cut(shards s, sl_range pieces[SL_PIECES]) {
    int64_t end = end_of(s.student);
    int64_t first = sl_min(end, sl_max(s.student.first, s.teacher.first));
    int64_t last = sl_max(first, sl_min(end, end_of(s.teacher)));
    pieces[0] = (sl_range){s.student.first, first - s.student.first};
    pieces[1] = (sl_range){first, last - first};
    pieces[2] = (sl_range){last, end - last};
}

/* Rows that are lent have the weight's features, and then the bias. */
static void split_lent(sl_matrix lent, sl_matrix *weight, sl_matrix *bias) {
    *weight = sl_matrix_columns(lent, 0, lent.columns - 1);
    *bias = sl_matrix_columns(lent, lent.columns - 1, 1);
}

/* Collective. One rank's rows are summed with the others' zeros, and `to` gets them unless it is
 * absent. `row` is negative on all but the lender. */
static bool lend(const sl_layer *layer, int64_t row, int64_t count, sl_matrix to) {
    const sl_call *call = &layer->call;
    const sl_algebra *algebra = &layer->reach.algebra;
    sl_matrix loan = sl_matrix_rows(layer->matrices[SL_LOAN], 0, count), parts[2];
    split_lent(loan, &parts[0], &parts[1]);
    for (int i = 0; i < 2; i++) {
        sl_matrix from = sl_matrix_rows(layer->views[SL_TEACHER_WEIGHT + i], row, count);
        sl_convert(algebra,
                   (sl_conversion){.from = row < 0 ? (sl_matrix){0} : from, .to = parts[i]});
    }
    if (!sl_check_can_sum(call, "a teacher that is sharded differently") ||
        !sl_sum_place(call->context, sl_steps_of(call), loan.place, count * loan.columns))
        return false;
    sl_await_queue(&layer->reach);
    if (to.type)
        sl_convert(algebra, (sl_conversion){.from = loan, .to = to});
    return true;
}

/* Collective. Each class comes from the lowest rank that has it. */
static bool fill_gap(const sl_layer *layer, const shards *all, sl_range gap, sl_matrix to) {
    const sl_call *call = &layer->call;
    for (int64_t next = gap.first, count = 0; next < end_of(gap); next += count) {
        int lender = 0;
        while (lender < sl_ranks(call) &&
               (next < all[lender].teacher.first || next >= end_of(all[lender].teacher)))
            lender++;
        if (lender == sl_ranks(call))
            return sl_invalid(call->error, "no rank's teacher_weight has class %" PRId64, next);
        sl_range held = all[lender].teacher;
        count = sl_min(SL_LOAN_ROWS, sl_min(end_of(gap), end_of(held)) - next);
        if (!lend(layer, lender == call->context->group.rank ? next - held.first : -1, count,
                  sl_matrix_rows(to, next - gap.first, count)))
            return false;
    }
    return true;
}

/* Without a vocab_size there is no padding, so further classes would be dropped unnoticed. */
static bool check_padding(const sl_call *call, const shards *all) {
    for (int rank = 0; rank < sl_ranks(call); rank++)
        if (!call->problem.vocab_size && all[rank].teacher.count &&
            end_of(all[rank].teacher) > call->vocabulary)
            return sl_invalid(call->error,
                              "the teacher has more than the student's %" PRId64
                              " classes: give vocab_size if the rest are padding",
                              call->vocabulary);
    return true;
}

/* Sets the pieces, and returns the memory for those that are borrowed. */
static void make_pieces(sl_layer *layer, shards own, sl_matrix borrowed[SL_PIECES]) {
    sl_head *head = &layer->heads[1];
    sl_range pieces[SL_PIECES];
    cut(own, pieces);
    int64_t rows = pieces[0].count + pieces[2].count, columns = head->features + 1;
    sl_matrix room = {MATRIX_F32, rows, columns, columns, 1, {0}, NULL, 0};
    if (rows > 0)
        room.place = sl_reserve_room(&layer->reach, SL_ROOM_BORROWED,
                                     rows * columns * (int64_t)sizeof(float));
    for (int i = 0; i < SL_PIECES; i += 2) {
        borrowed[i] = sl_matrix_rows(room, i ? pieces[0].count : 0, pieces[i].count);
        split_lent(borrowed[i], &head->weights[i], &head->biases[i]);
    }
    int64_t row = pieces[1].first - own.teacher.first;
    head->weights[1] = sl_matrix_rows(layer->views[SL_TEACHER_WEIGHT], row, pieces[1].count);
    head->biases[1] = sl_matrix_rows(layer->views[SL_TEACHER_BIAS], row, pieces[1].count);
}

bool sl_place_teacher(sl_layer *layer) {
    const sl_call *call = &layer->call;
    int own = call->context->group.rank;
    shards alone = own_shards(layer);
    alone.teacher.first = sl_max(0, alone.teacher.first);
    if (sl_ranks(call) > 1 && !remembers(layer) && !learn_shards(layer))
        return false;
    const shards *all = sl_ranks(call) > 1 ? layer->reach.kept->teachers.data : &alone;
    sl_matrix borrowed[SL_PIECES];
    make_pieces(layer, all[own], borrowed);
    for (int rank = 0; rank < sl_ranks(call); rank++) {
        sl_range pieces[SL_PIECES];
        cut(all[rank], pieces);
        for (int i = 0; i < SL_PIECES; i += 2)
            if (!fill_gap(layer, all, pieces[i], rank == own ? borrowed[i] : (sl_matrix){0}))
                return false;
    }
    return check_padding(call, all);
}
