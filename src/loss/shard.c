#include "src/loss/shard.h"

#include <string.h>

#include "src/loss/options.h"

static job_place *known_place(sl_loss_memory *memory, int64_t width) {
    for (int i = 0; i < memory->known_places; i++)
        if (memory->places[i].width == width)
            return &memory->places[i];
    return NULL;
}

void sl_remember_place(sl_loss_memory *memory, job_place place) {
    job_place *slot = known_place(memory, place.width);
    if (!slot) {
        slot = &memory->places[memory->oldest_place];
        memory->oldest_place = (memory->oldest_place + 1) % SL_KNOWN_PLACES;
        memory->known_places += memory->known_places < SL_KNOWN_PLACES;
    }
    *slot = place;
}

/* Saved records know their place, whatever widths the context has met since. Those that are not
 * this call's fail their fingerprint. */
static bool read_saved_place(sl_call *call) {
    const sl_tensor *saved = &call->small[SL_SAVED];
    sl_place at = sl_place_after(sl_tensor_place(saved), offsetof(job_summary, place));
    job_place place;
    if (saved->host && !sl_device_finish(&call->context->device, call->error))
        return false;
    if (saved->host)
        memcpy(&place, sl_place_address(at), sizeof place);
    else if (!sl_device_read(&call->context->device, at, &place, sizeof place, call->error))
        return false;
    if (place.width == call->width && place.start >= 0 && place.total >= place.start &&
        place.total <= 2 * MOST_CLASSES)
        call->place = place;
    return true;
}

bool sl_place_shard(sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    call->place = (job_place){call->width, sl_max(problem->start, 0), call->width, 0};
    call->unplaced = false;
    if (sl_ranks(call) == 1 || call->measures) {
        /* It needs no other rank's width. */
    } else if (problem->start != SHARDLOSS_RANK_ORDER) {
        if (problem->vocab_size == 0)
            return sl_invalid(call->error, "a shard with a start needs vocab_size too");
    } else if (call->request.from_saved && call->waits) {
        if (!read_saved_place(call))
            return false;
    } else {
        const job_place *known = known_place(call->memory, call->width);
        call->place = known ? *known : call->place;
        call->unplaced = !known;
    }
    call->start = call->place.start;
    call->vocabulary = problem->vocab_size ? problem->vocab_size : call->place.total;
    call->count = call->measures ? call->width
                                 : sl_max(0, sl_min(call->width, call->vocabulary - call->start));
    return true;
}

bool sl_learn_widths(sl_call *call) {
    sl_group *group = &call->context->group;
    int64_t *widths = call->memory->on_host.data;
    job_place place = {.width = call->width};
    if (!sl_group_gather(group, &call->width, widths, sizeof *widths, call->error))
        return false;
    for (int rank = 0; rank < group->ranks; rank++)
        place_beside(&place, group->rank, rank, widths[rank]);
    sl_remember_place(call->memory, place);
    return true;
}

/* These only look like errors on a rank that is wrong about the others' widths, so they are judged
 * with the ranks' messages. */
static job_fault fault_in_place(const sl_call *call) {
    const sl_tensor *weights = &call->small[LIST_CLASS_WEIGHTS];
    if (call->vocabulary > MOST_CLASSES || (call->vocabulary == 0 && call->rows > 0))
        return fault_of(FAULT_VOCABULARY, call->vocabulary, 0, 0);
    if (weights->name && weights->elements != call->vocabulary)
        return fault_of(FAULT_WEIGHT_COUNT, weights->elements, call->vocabulary, 0);
    return fault_of(call->k > call->vocabulary ? FAULT_K : FAULT_NONE, call->k, call->vocabulary,
                    0);
}

/* Over shards that cover [0, V) exactly once, hash(end) - hash(start) adds up to hash(V) - hash(0),
 * which the first rank takes away. Any other set of ranges leaves a term over. */
static uint64_t cover_of(const sl_call *call) {
    int64_t start = sl_min(call->start, call->vocabulary);
    uint64_t whole = hash_at(0, call->vocabulary) - hash_at(0, 0);
    return hash_at(0, start + call->count) - hash_at(0, start) -
           (call->context->group.rank == 0 ? whole : 0);
}

/* What a backward call must have in common with the call that saved its records. */
static uint64_t fingerprint_of(const sl_call *call) {
    const int free_to_differ =
        FEATURE_LOSS | FEATURE_ENTROPY | FEATURE_ARGMAX | FEATURE_FROM_OUTPUT | FEATURE_EMIT_OUTPUT;
    const int64_t facts[] = {call->rows,
                             call->vocabulary,
                             call->problem.ignore_index,
                             call->features & ~free_to_differ,
                             call->wide,
                             call->request.by_tiles && call->waits, /* the rows may be reordered */
                             (int64_t)call->place.widths_hash};
    sl_constants constants = sl_constants_of(call);
    return sl_hash(sl_hash(0, facts, sizeof facts), &constants, sizeof constants);
}

job_statement sl_statement_of(const sl_call *call) {
    const shardloss_problem *problem = &call->problem;
    const double options[] = {problem->z_loss, problem->denominator, problem->reduction,
                              call->features,  call->scans,          (double)call->k};
    DLDataType type = call->views[VIEW_LOGITS].type;
    uint64_t fingerprint = fingerprint_of(call);
    return (job_statement){
        .same = {[SAME_OPERATION] = sl_agreement_for(call->context).common.least[SAME_OPERATION],
                 [SAME_ROWS] = call->rows,
                 [SAME_TYPE] = (uint64_t)type.code << 8 | type.bits,
                 [SAME_ORDER] = problem->start == SHARDLOSS_RANK_ORDER,
                 [SAME_WIDTHS] = call->place.widths_hash,
                 [SAME_VOCABULARY] = call->vocabulary,
                 [SAME_OPTIONS] =
                     sl_hash(fingerprint + call->extra_options, options, sizeof options)},
        .cover = cover_of(call),
        .fingerprint = fingerprint,
        .unplaced = call->unplaced,
        .fault = fault_in_place(call),
        .place = call->place};
}
