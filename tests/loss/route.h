/* A trial's operation through the queued calls. */
#ifndef TESTS_ROUTE_H
#define TESTS_ROUTE_H

#include "trial.h"

/* Collective. It has waited for the queue when it returns, and has set t->results' numbers. */
shardloss_status queued_call(trial *t, operation op);

/* A buffer for the steps: scratch memory on the host, or on the queue's device. */
DLTensor *new_buffer(size_t bytes, cl_command_queue queue);

/* The tests' own allgather. It waits for the context's queue. */
shardloss_status gather_buffers(void *context, const DLTensor *mine, DLTensor *all);

#endif
