/* The gpu walker moves nearly every byte of a row in accesses of 16, wherever the row lies. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "../support/contexts.h"
#include "../support/numbers.h"
#include "meter.h"

enum { ROWS = 3, BUFFER_BYTES = 200048 };

typedef struct variant {
    DLDataType type;
    bool in_place; /* or else the output lies differently from the logits, and has its own call */
    bool has_teacher;
} variant;

static traffic *find_meter(void) {
    const char *path = getenv("METER");
    void *plugin = path ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : NULL;
    require(plugin != NULL);
    return dlsym(plugin, "meter");
}

static void release(void *memory) {
    release_memory(memory);
}

/* Zeros, which start `skew` elements into a buffer, with `gap` elements between rows. */
static DLTensor *new_matrix(DLDataType type, int64_t width, int skew, int gap) {
    int64_t *shape = scratch(4, sizeof *shape), *strides = shape + 2;
    shape[0] = ROWS, shape[1] = width, strides[0] = width + gap, strides[1] = 1;
    cl_mem memory = new_memory(callers_queue(), BUFFER_BYTES);
    defer(release, memory);
    write_memory(callers_queue(), memory, scratch(BUFFER_BYTES, 1), BUFFER_BYTES);
    DLTensor *matrix = scratch(1, sizeof *matrix);
    *matrix =
        (DLTensor){memory, device_of_tensors(), 2, type, shape, strides, skew * type.bits / 8};
    return matrix;
}

static void run(shardloss_context *context, const variant *v, int64_t width) {
    int64_t labels[ROWS] = {0, width / 2, width - 1}, rows = ROWS;
    DLTensor label_list = {labels, {kDLCPU, 0}, 1, I64, &rows, NULL, 0};
    DLTensor *logits = new_matrix(v->type, width, 1, 0);
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.logits = logits;
    problem.labels = v->has_teacher ? NULL : &label_list;
    problem.teacher = v->has_teacher ? new_matrix(v->type, width, 2, 3) : NULL;
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    if (v->in_place) {
        expect_ok(context, shardloss_loss_grad(context, &problem, NULL, &results, logits));
    } else {
        size_t bytes = results.saved_size = shardloss_saved_size(ROWS);
        void *saved = results.saved = scratch(bytes, 1);
        DLTensor *gradient = new_matrix(v->type, width, 0, 5);
        expect_ok(context, shardloss_forward(context, &problem, &results));
        expect_ok(context, shardloss_backward(context, &problem, saved, bytes, NULL, gradient));
    }
    expect_near("the loss", 0, results.loss, v->has_teacher ? 0 : log((double)width), 1e-5);
    require(clFinish(callers_queue()) == CL_SUCCESS);
}

static void few_bytes_are_narrow(void) {
    const variant *v = test_parameter();
    const int64_t widths[] = {4000, 6283, 16033};
    shardloss_context *context = shared_context(CALLERS_QUEUE);
    traffic *meter = find_meter();
    for (size_t i = 0; i < COUNT(widths); i++) {
        describe("%d classes", (int)widths[i]);
        *meter = (traffic){.buffer_bytes = BUFFER_BYTES};
        run(context, v, widths[i]);
        /* Against the least that must move, since a vector that is loaded twice proves nothing. */
        size_t matrix = ROWS * widths[i] * v->type.bits / 8;
        size_t inputs = (v->has_teacher ? 4 : 2) * matrix;
        expect_true(meter->loaded >= inputs && meter->stored >= matrix);
        double share = (double)meter->narrow / (double)(inputs + matrix);
        expect(share < 0.02, "%.2f%% of the bytes are in narrow accesses", 100 * share);
        printf("# %d classes: %.2f%% narrow\n", (int)widths[i], 100 * share);
    }
}

int main(int argc, char **argv) {
    const test tests[] = {
        {"bf16_in_place", few_bytes_are_narrow, &(variant){BF16, true, false}, 1, 1},
        {"f32_in_place", few_bytes_are_narrow, &(variant){F32, true, false}, 1, 1},
        {"bf16_shifted_output", few_bytes_are_narrow, &(variant){BF16, false, false}, 1, 1},
        {"bf16_shifted_teacher", few_bytes_are_narrow, &(variant){BF16, true, true}, 1, 1},
    };
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}
