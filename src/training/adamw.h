/* What the AdamW step shares with the fused layer's update. */
#ifndef SL_ADAMW_H
#define SL_ADAMW_H

#include <shardloss/training.h>

#include "src/training/reach.h"

bool sl_read_adamw(const shardloss_adamw *given, shardloss_adamw *settings, sl_error *error);
adamw_factors sl_adamw_factors(const shardloss_adamw *settings);

/* The tensor must be there, f32, packed, and of the model's shape. */
bool sl_check_adamw_tensor(const sl_tensor *tensor, const char *name, const sl_tensor *model,
                           sl_error *error);

#endif
