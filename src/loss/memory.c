#include "src/loss/memory.h"

static void close_memory(shardloss_context *context, void *data) {
    sl_loss_memory *memory = data;
    sl_buffer_free(&memory->workspace);
    for (int view = 0; view < VIEWS; view++)
        sl_buffer_free(&memory->mirrors[view]);
    sl_scratch_free(&memory->on_host);
    sl_scratch_free(&memory->order);
    sl_buffer_free(&memory->unchecked);
    sl_mark_free(&context->device, &memory->judged);
}

sl_loss_memory *sl_loss_memory_of(shardloss_context *context) {
    return sl_kept(context, SL_KEPT_LOSS, sizeof(sl_loss_memory), close_memory);
}
