/* shardloss: softmax cross-entropy for a vocabulary sharded over ranks.
 * Include this header; the ones below are the reference, a topic each. */
#ifndef SHARDLOSS_H
#define SHARDLOSS_H

#include <shardloss/context.h>
#include <shardloss/data.h>
#include <shardloss/loss.h>
#include <shardloss/queued.h>
#include <shardloss/training.h>

#endif
