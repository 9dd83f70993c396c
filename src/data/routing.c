#include "src/data/routing.h"

#include <inttypes.h>
#include <stdio.h>

static bool read_merged(sl_routing *r, const DLTensor *given) {
    sl_tensor *merged = &r->merged->tensor;
    if (!sl_task_tensor(&r->task, given, r->backward ? "upstream" : "output", merged))
        return false;
    if (merged->axes == 0 || merged->shape[0] > INT32_MAX)
        return sl_invalid(r->task.error, "%s: it needs a first axis, of fewer than 2^31 rows",
                          merged->name);
    r->rows = merged->shape[0];
    r->width = r->rows ? merged->elements / r->rows : 0;
    return r->backward || sl_tensor_check_writable(merged, r->task.error);
}

static bool read_index(sl_routing *r, const DLTensor *given) {
    sl_tensor *index = &r->index;
    if (!sl_task_tensor(&r->task, given, "index", index))
        return false;
    if (index->type.code != kDLInt || (index->type.bits != 32 && index->type.bits != 64))
        return sl_invalid(r->task.error, "index: it must be int32 or int64");
    bool is_column = index->axes == 1 || (index->axes == 2 && index->shape[1] == 1);
    return (is_column && index->shape[0] == r->rows) ||
           sl_invalid(r->task.error, "index: it has shape %s, for %" PRId64 " rows",
                      sl_shape_of(index).text, r->rows);
}

static bool read_head(sl_routing *r, int number, const DLTensor *given) {
    sl_head *head = &r->heads[number];
    const sl_tensor *tensor = &head->tensor, *merged = &r->merged->tensor;
    head->tensor = (sl_tensor){0};
    if (!given && r->backward)
        return true;
    (void)snprintf(head->name, sizeof head->name, "%s %d", r->backward ? "gradient" : "input",
                   number);
    if (!sl_task_tensor(&r->task, given, head->name, &head->tensor))
        return false;
    if (!sl_same_shape(tensor, merged))
        return sl_invalid(r->task.error, "%s has shape %s, and the %s %s", head->name,
                          sl_shape_of(tensor).text, merged->name, sl_shape_of(merged).text);
    if (!sl_same_type(tensor, merged))
        return sl_invalid(r->task.error, "%s and the %s differ in type", head->name, merged->name);
    return !r->backward || sl_tensor_check_writable(tensor, r->task.error);
}

static bool check_apart(sl_routing *r, const sl_tensor *output, const sl_tensor *other) {
    return !sl_may_overlap(output, other) ||
           sl_invalid(r->task.error, "%s overlaps %s", output->name, other->name);
}

static bool check_overlaps(sl_routing *r) {
    const sl_tensor *merged = &r->merged->tensor;
    bool ok = r->backward || check_apart(r, merged, &r->index);
    for (int i = 0; ok && i < r->count; i++) {
        const sl_tensor *head = &r->heads[i].tensor;
        if (!r->backward) {
            ok = sl_same_view(merged, head) || check_apart(r, merged, head);
            continue;
        }
        ok = check_apart(r, head, &r->index);
        for (int j = i + 1; ok && head->name && j <= r->count; j++)
            ok = check_apart(r, head, &r->heads[j].tensor);
    }
    return ok;
}

bool sl_routing_read(sl_routing *r, const DLTensor *const *heads, const DLTensor *merged,
                     const DLTensor *index) {
    sl_scratch *scratch = &r->task.mover->heads;
    if (r->count < 1 || r->count > SHARDLOSS_MOST_HEADS)
        return sl_invalid(r->task.error, "multiplex takes 1 to %d inputs, not %d",
                          SHARDLOSS_MOST_HEADS, r->count);
    if (!sl_scratch_reserve(scratch, (r->count + 1) * sizeof(sl_head), r->task.error))
        return false;
    r->heads = scratch->data;
    r->merged = &r->heads[r->count];
    bool ok = read_merged(r, merged) && read_index(r, index);
    for (int i = 0; ok && i < r->count; i++)
        ok = read_head(r, i, heads ? heads[i] : NULL);
    return ok && check_overlaps(r);
}
