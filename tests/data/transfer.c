/* Readback, upload and zero fill, in any layout. */
#include <string.h>

#include "common.h"

static void check_transfer(shardloss_context *context, tensor *source, tensor *target) {
    shardloss_event *event = NULL;
    tensors_before_call();
    bool reads = source->dl.device.device_type != kDLCPU;
    expect_ok(context, (reads ? shardloss_readback : shardloss_upload)(context, dl(source),
                                                                       dl(target), &event));
    expect_completes(event);
    tensors_after_call();
    expect_elements(target, source);
    expect_only_written(&target, 1);
}

static void check_zero(shardloss_context *context, tensor *target) {
    tensors_before_call();
    expect_ok(context, shardloss_zero(context, dl(target), NULL));
    tensors_after_call();
    expect_elements(target, NULL);
    expect_only_written(&target, 1);
}

static layout draw_layout(const shardloss_context *context, rng *random) {
    return layout_on(context, one_in(random, 4) ? NULL : random);
}

static void random_case(shardloss_context *context, rng *random, int number) {
    DLDataType type = draw_type(random);
    DLDataType wide = type.bits == 16 && one_in(random, 2) ? F32 : type;
    dimensions dims = draw_dimensions(random, 0, is_small_run() ? 1500 : 6000);
    bool reads = number % 2;
    tensor *source = random_tensor(random, type, dims, draw_layout(reads ? context : NULL, random));
    tensor *target = tensor_new(wide, dims, draw_layout(reads ? NULL : context, random));
    check_transfer(context, source, target);
    check_zero(context, target);
}

static void random_layouts_types_and_shapes(void) {
    for_each_setup(random_case, is_small_run() ? 20 : 150);
}

/* Larger than all the staging slots, and than what threads and streaming stores start at. */
static void large_case(shardloss_context *context, rng *random, int number) {
    int64_t rows = is_small_run() ? 67 : 1031, columns = is_small_run() ? 71 : 4099;
    const int64_t by_columns[] = {1, rows}, padded[] = {columns + 3, 1};
    const int64_t *strides[] = {NULL, by_columns, padded};
    tensor *remote = random_tensor(random, number == 1 ? BF16 : F32, matrix(rows, columns),
                                   layout_on(context, NULL));
    tensor *local = tensor_new(F32, matrix(rows, columns), (layout){.strides = strides[number]});
    tensor *back = tensor_new(F32, matrix(rows, columns), layout_on(context, NULL));
    check_transfer(context, remote, local);
    check_transfer(context, local, back);
    check_zero(context, number ? local : back);
}

static void large_tensors(void) {
    for_each_setup(large_case, 3);
}

static void narrow_case(shardloss_context *context, rng *random, int number) {
    int64_t narrow = 2 + number / 2 * 5, wide = is_small_run() ? 300 : 20011;
    dimensions dims = number % 2 ? matrix(narrow, wide) : matrix(wide, narrow);
    const int64_t by_columns[] = {1, dims.length[0]};
    tensor *source = random_tensor(random, number % 3 ? F32 : F16, dims, layout_on(context, NULL));
    check_transfer(context, source,
                   tensor_new(source->dl.dtype, dims, (layout){.strides = by_columns}));
}

static void narrow_transpositions(void) {
    for_each_setup(narrow_case, 8);
}

static void halves_case(shardloss_context *context, rng *random, int number) {
    (void)random;
    int64_t step = is_small_run() ? 61 : 1;
    dimensions dims = {1, {65536 / step}, 0};
    tensor *source = tensor_new(number ? F16 : BF16, dims, layout_on(context, NULL));
    for (int64_t i = 0; i < source->columns; i++)
        memcpy(tensor_element(source, 0, i), &(uint16_t){i * step}, 2);
    check_transfer(context, source, tensor_new(F32, dims, (layout){0}));
}

static void every_16_bit_value_widens_exactly(void) {
    for_each_setup(halves_case, 2);
}

static void repeating_case(shardloss_context *context, rng *random, int number) {
    const int64_t strides[][2] = {{0, 1}, {1, 0}, {0, 0}, {1, 1}};
    layout from = layout_on(number % 2 ? context : NULL, NULL);
    from.strides = strides[number / 2];
    tensor *source = random_tensor(random, F32, matrix(37, 41), from);
    check_transfer(context, source,
                   tensor_new(F32, matrix(37, 41), layout_on(number % 2 ? NULL : context, NULL)));
}

static void sources_may_repeat_their_elements(void) {
    for_each_setup(repeating_case, 8);
}

/* More axes than one launch takes: reversing them all reverses the bits of each position. */
static void many_axes_case(shardloss_context *context, rng *random, int number) {
    enum { AXES = 9, ELEMENTS = 1 << AXES };
    (void)number;
    int64_t shape[AXES], reversed[AXES];
    for (int i = 0; i < AXES; i++) {
        shape[i] = 2;
        reversed[i] = 1 << i;
    }
    dimensions dims = {1, {ELEMENTS}, 0};
    tensor *source = random_tensor(random, I32, dims, layout_on(context, NULL));
    tensor *target = tensor_new(I32, dims, (layout){0});
    DLTensor from = source->dl, to = target->dl;
    from.ndim = to.ndim = AXES;
    from.shape = to.shape = shape;
    to.strides = reversed;
    tensors_before_call();
    expect_ok(context, shardloss_readback(context, &from, &to, NULL));
    for (int i = 0; i < ELEMENTS; i++) {
        int mirrored = 0;
        for (int bit = 0; bit < AXES; bit++)
            mirrored |= (i >> bit & 1) << (AXES - 1 - bit);
        expect_true(tensor_get(target, 0, mirrored) == tensor_get(source, 0, i));
    }
    expect_only_written(&target, 1);
}

static void many_axes(void) {
    for_each_setup(many_axes_case, 1);
}

/* C aligns a complex number only to its parts. */
static void complex_case(shardloss_context *context, rng *random, int number) {
    enum { ROWS = 19, COLUMNS = 35 };
    DLDataType part = number % 2 ? I32 : I64;
    const int64_t by_columns[] = {1, ROWS};
    dimensions dims = {1, {2 * ROWS * COLUMNS + 1}, 0};
    tensor *source = random_tensor(random, part, dims, layout_on(context, NULL));
    tensor *target = tensor_new(part, dims, (layout){0});
    DLTensor views[] = {source->dl, target->dl};
    int64_t shape[] = {ROWS, COLUMNS};
    for (int i = 0; i < 2; i++) {
        views[i].dtype = (DLDataType){kDLComplex, 2 * part.bits, 1};
        views[i].byte_offset += part.bits / 8;
        views[i].ndim = 2;
        views[i].shape = shape;
    }
    views[1].strides = number / 2 ? (int64_t *)by_columns : NULL;
    tensors_before_call();
    expect_ok(context, shardloss_readback(context, &views[0], &views[1], NULL));
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int at = number / 2 ? i % COLUMNS * ROWS + i / COLUMNS : i;
        expect_true(memcmp(tensor_element(target, 0, 2 * at + 1),
                           tensor_element(source, 0, 2 * i + 1), part.bits / 4) == 0);
    }
    expect_only_written(&target, 1);
}

static void complex_numbers_at_odd_addresses(void) {
    for_each_setup(complex_case, 4);
}

static void copy_case(shardloss_context *context, rng *random, int number) {
    DLDataType type = draw_type(random);
    dimensions dims = draw_dimensions(random, 0, is_small_run() ? 300 : 30000);
    layout how = layout_on(context, number % 2 ? random : NULL);
    tensor *source = random_tensor(random, type, dims, how), *target = tensor_new(type, dims, how);
    tensors_before_call();
    expect_ok(context, shardloss_copy(context, dl(source), dl(target), NULL));
    if (source->rows * source->columns > 0)
        expect_status(context, shardloss_copy(context, dl(target), dl(target), NULL),
                      SHARDLOSS_INVALID_ARGUMENT, "overlap");
    tensors_after_call();
    expect_elements(target, source);
    expect_only_written(&target, 1);
}

static void copies_on_the_device(void) {
    for_each_setup(copy_case, 8);
}

static void allocated_memory_holds_a_tensor(void) {
    rng random = {5};
    shardloss_context *context = context_for(0);
    tensor *source = random_tensor(&random, I32, matrix(5, 7), (layout){0});
    tensor *target = tensor_new(I32, matrix(5, 7), (layout){0});
    DLTensor remote = source->dl;
    shardloss_event *events[2];
    expect_true(shardloss_allocate(context, SIZE_MAX / 2, &remote) != SHARDLOSS_OK);
    expect_ok(context, shardloss_allocate(context, sizeof(int32_t[5][7]), &remote));
    expect_ok(context, shardloss_upload(context, dl(source), &remote, &events[0]));
    expect_ok(context, shardloss_readback(context, &remote, dl(target), &events[1]));
    shardloss_free(context, &remote);
    expect_true(remote.data == NULL);
    shardloss_free(context, &remote);
    expect_ok(context, shardloss_wait(context));
    expect_completes(events[0]);
    expect_completes(events[1]);
    expect_elements(target, source);
}

static void refuse(shardloss_context *context, const DLTensor *source, DLTensor *target,
                   const char *words) {
    shardloss_event *event = NULL;
    expect_status(context, shardloss_readback(context, source, target, &event),
                  SHARDLOSS_INVALID_ARGUMENT, words);
    expect_true(shardloss_event_done(event));
    expect_true(shardloss_event_wait(event) == SHARDLOSS_INVALID_ARGUMENT);
    expect_true(strcmp(shardloss_event_message(event), shardloss_message(context)) == 0);
    shardloss_event_release(event);
}

static void bad_arguments_are_refused(void) {
    shardloss_context *context = context_for(OWN_MEMORY);
    layout remote = layout_on(context, NULL), local = {0};
    layout repeating = {.strides = (const int64_t[]){0, 1}};
    tensor *source = tensor_new(F32, matrix(3, 4), remote);
    tensor *target = tensor_new(F32, matrix(3, 4), local);
    tensor *turned = tensor_new(F32, matrix(4, 3), local);
    tensor *narrow = tensor_new(F16, matrix(3, 4), local);
    tensor *overlapping = tensor_new(F32, matrix(3, 4), repeating);
    DLTensor outside = source->dl;
    outside.byte_offset += 1024;
    tensors_before_call();
    refuse(context, dl(source), dl(turned), "[3, 4]|[4, 3]");
    refuse(context, dl(source), dl(narrow), "type");
    refuse(context, dl(source), dl(overlapping), "target|overlap");
    refuse(context, dl(target), dl(target), "source|on the device");
    refuse(context, dl(source), dl(source), "target|host memory");
    if (!on_cuda()) /* where an address does not tell its allocation's size */
        refuse(context, &outside, dl(target), "source|outside");
    refuse(context, NULL, dl(target), "source|NULL");
    expect_status(context, shardloss_upload(context, dl(source), dl(source), NULL),
                  SHARDLOSS_INVALID_ARGUMENT, "source|host memory");
    expect_status(context, shardloss_zero(context, NULL, NULL), SHARDLOSS_INVALID_ARGUMENT, "NULL");
    expect_status(context, shardloss_zero(context, dl(overlapping), NULL),
                  SHARDLOSS_INVALID_ARGUMENT, "overlap");
    shardloss_event *event = NULL;
    expect_true(shardloss_zero(NULL, dl(target), &event) == SHARDLOSS_INVALID_ARGUMENT);
    expect_true(shardloss_event_wait(event) == SHARDLOSS_INVALID_ARGUMENT);
    tensors_after_call();
    expect_only_written(NULL, 0);
    check_transfer(context, source, target);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        LOCAL_TEST(random_layouts_types_and_shapes),
        TEST_AT(large_tensors, 1, 1),
        LOCAL_TEST(narrow_transpositions),
        LOCAL_TEST(every_16_bit_value_widens_exactly),
        LOCAL_TEST(sources_may_repeat_their_elements),
        LOCAL_TEST(many_axes),
        LOCAL_TEST(complex_numbers_at_odd_addresses),
        LOCAL_TEST(copies_on_the_device),
        LOCAL_TEST(allocated_memory_holds_a_tensor),
        LOCAL_TEST(bad_arguments_are_refused),
    };
    return run_data_tests(argc, argv, tests, COUNT(tests));
}
