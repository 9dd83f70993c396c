/* A machine with no OpenCL driver. The loader looks once a process, so this is a program apart. */
#include <stdlib.h>

#include "../support/contexts.h"

static void message_says_what_to_install(void) {
    shardloss_config config = config_of(PLAIN_CONTEXT);
    shardloss_context *context = NULL;
    shardloss_status status = shardloss_context_create(&config, &context);
    expect_common_failure(context, status, SHARDLOSS_DEVICE_ERROR, "OpenCL|install|pocl");
    shardloss_context_destroy(context);
}

int main(int argc, char **argv) {
    setenv("OCL_ICD_VENDORS", "/nonexistent/", 1);
    unsetenv("SHARDLOSS_DEVICE");
    unsetenv("OCL_ICD_FILENAMES");
    const test tests[] = {TEST(message_says_what_to_install)};
    return run_once(argc, argv, tests, COUNT(tests));
}
