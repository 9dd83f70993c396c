#include "src/loss/workspace.h"

void sl_workspace_free(sl_workspace *workspace) {
    sl_training_workspace_free(&workspace->training);
    for (int i = 0; i < SL_LISTS; i++)
        sl_scratch_free(&workspace->lists[i]);
    sl_scratch_free(&workspace->bounce);
    sl_scratch_free(&workspace->distinct);
    sl_scratch_free(&workspace->per_rank);
    sl_scratch_free(&workspace->candidates);
    for (int i = 0; i < SL_SLOTS; i++)
        sl_buffer_free(&workspace->slots[i]);
    sl_buffer_free(&workspace->class_weights);
    sl_buffer_free(&workspace->selection);
    for (int i = 0; i < VIEWS; i++)
        sl_buffer_free(&workspace->mirrors[i]);
}
