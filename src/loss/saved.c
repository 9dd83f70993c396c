#include "src/loss/saved.h"

#include <inttypes.h>

#include "src/loss/check.h"

typedef struct header {
    uint64_t fingerprint; /* of the problem that the records belong to */
    int64_t features;
} header;

size_t shardloss_saved_size(int64_t rows) {
    size_t a_row = MOST_FIELDS * sizeof(double);
    return rows < 0 || (size_t)rows > SIZE_MAX / 2 / a_row ? 0
                                                           : sizeof(header) + (size_t)rows * a_row;
}

static uint64_t fingerprint(const sl_call *call) {
    const uint64_t parts[] = {call->labels_hash, (uint64_t)call->rows, (uint64_t)call->vocabulary};
    return sl_hash(sl_scan_options_hash(call), parts, sizeof parts);
}

bool sl_check_saved(sl_call *call) {
    const char *memory = call->request.saved ? call->request.saved : call->results.saved;
    size_t bytes = call->request.saved ? call->request.saved_size : call->results.saved_size;
    size_t needed = shardloss_saved_size(call->rows);
    if (!memory)
        return true;
    if (!needed || bytes < needed)
        return sl_invalid(call->error, "saved: %zu bytes, but %" PRId64 " rows need %zu", bytes,
                          call->rows, needed);
    call->saved = (sl_records){
        {(char *)memory + sizeof(header), call->wide}, call->rows, call->features, call->gains};
    if (!call->request.saved)
        return true;
    header found;
    memcpy(&found, memory, sizeof found);
    if (found.fingerprint != fingerprint(call))
        return sl_invalid(call->error, "saved: the records are not from a call with these rows, "
                                       "labels and options");
    return !sl_has(call, FEATURE_ENTROPY) || (found.features & FEATURE_ENTROPY) ||
           sl_invalid(call->error,
                      "saved: the entropy's gradient needs a call that asked for the entropy");
}

void sl_seal_saved(const sl_call *call) {
    header made = {fingerprint(call), call->features};
    if (call->results.saved)
        memcpy(call->results.saved, &made, sizeof made);
}
