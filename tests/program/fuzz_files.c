/* A libFuzzer target: any bytes are either refused with a message, or a tensor that can be read. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "files/block.h"

static void check(struct tensor_file *tensor, const char *name) {
    struct failure failure = {0};
    if (!tensor_read_header(tensor, name, NULL, &failure)) {
        if (failure.exit_status != EXIT_BAD_INPUT)
            abort();
        return;
    }
    struct block block = {0};
    if (tensor->layout.offset + layout_bytes(&tensor->layout) > tensor->file.size ||
        !block_read_as(&block, TYPE_F64, tensor, &(struct box){.shape = tensor->layout.shape},
                       &failure))
        abort();
    block_free(&block);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct file file = {.name = "input", .fd = memfd_create("input", 0), .size = (int64_t)size};
    if (!file_write(&file, bytes, size, 0, &(struct failure){0}))
        abort();
    check(&(struct tensor_file){.file = file}, NULL);
    check(&(struct tensor_file){.file = file}, "x");
    close(file.fd);
    return 0;
}
