/* For scripts: opens the device, and runs one small kernel. It prints any failure, and exits 1. */
#include <stdio.h>

#include <shardloss.h>

int main(void) {
    int32_t values[] = {1, 2, 3};
    int64_t length = 2, stride = 2;
    DLTensor ends = {values, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &length, &stride, 0};
    shardloss_context *context = NULL;
    int failed = shardloss_context_create(NULL, &context) || shardloss_zero(context, &ends, NULL) ||
                 values[0] != 0 || values[1] != 2 || values[2] != 0;
    if (failed)
        printf("failed: %s\n", shardloss_message(context));
    shardloss_context_destroy(context);
    return failed;
}
