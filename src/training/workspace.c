#include "src/training/workspace.h"

void sl_training_workspace_free(sl_training_workspace *workspace) {
    sl_multiplier_close(&workspace->multiplier);
    for (int i = 0; i < SL_MATRICES; i++)
        sl_buffer_free(&workspace->matrices[i]);
    for (int i = 0; i < SL_LAYER_TENSORS; i++)
        sl_buffer_free(&workspace->layer_copies[i]);
    for (int i = 0; i < ADAMW_TENSORS; i++)
        sl_buffer_free(&workspace->adamw_copies[i]);
    sl_scratch_free(&workspace->active_lists);
    sl_scratch_free(&workspace->hidden_sum);
    sl_scratch_free(&workspace->top_classes);
}
