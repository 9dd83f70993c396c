/* The ops of shardloss/data.h. Each rank moves its own shard. */
#include <string.h>

#include "bench/case.h"
#include "cli/random.h"

enum data_kind { MULTIPLEX, MULTIPLEX_GRAD, ZERO, READBACK, READBACK_TRANSPOSED };

struct data {
    struct tensor *whole; /* the output or upstream gradient, what is cleared, or the source */
    struct tensor *heads; /* all of them, one after the other; or a readback's target */
    struct tensor *index;
    DLTensor *views, **pointers; /* of each head */
    size_t head_bytes;           /* from one to the next */
};

static bool is_multiplex(const struct bench_case *c) {
    return c->op->kind <= MULTIPLEX_GRAD;
}

static size_t row_bytes(const struct bench_case *c) {
    return c->count * type_size(c->dtype);
}

/* Random bits, with no byte zero. */
static bool fill(struct bench_case *c, struct tensor *tensor, uint64_t stream) {
    uint64_t seed = random_bits(c->settings->seed, stream);
    for (size_t i = 0; i * 8 < tensor->bytes; i++)
        ((uint64_t *)tensor->host)[i] = random_mix(seed + i) | 0x0101010101010101;
    return tensor_upload(&c->arena, tensor);
}

static bool prepare_multiplex(struct bench_case *c, struct data *d) {
    int64_t heads = c->settings->heads, size = (int64_t)type_size(c->dtype);
    size_t bytes = c->rows * row_bytes(c);
    d->head_bytes = (d->whole->bytes + GRANULE - 1) / GRANULE * GRANULE;
    d->heads = tensor_new(&c->arena, c->dtype, 2, (int64_t[]){heads, d->head_bytes / size}, NULL);
    d->index = tensor_new(&c->arena, TYPE_I64, 1, &c->rows, NULL);
    d->views = arena_alloc(&c->arena, heads, sizeof(DLTensor));
    d->pointers = arena_alloc(&c->arena, heads, sizeof(DLTensor *));
    if (team_failed(c->team))
        return false;
    for (int64_t i = 0; i < heads; i++) {
        d->pointers[i] = &d->views[i];
        d->views[i] = d->whole->dl;
        d->views[i].data = d->heads->dl.data;
        d->views[i].byte_offset = i * d->head_bytes;
    }
    for (int64_t row = 0; row < c->rows; row++)
        ((int64_t *)d->index->host)[row] = (int64_t)(random_bits(c->settings->seed, row) % heads);
    if (c->op->kind == MULTIPLEX) {
        c->passes[0] = (struct bench_pass){{d->heads}, d->whole, 0, bytes};
    } else {
        c->passes[0] = (struct bench_pass){{d->whole}, d->heads, 0, bytes};
        c->passes[1] = (struct bench_pass){{NULL}, d->heads, d->head_bytes, (heads - 1) * bytes};
    }
    return tensor_upload(&c->arena, d->index);
}

/* The floor of the transposing readback, from a device's own memory. */
static bool read_plainly(struct bench_case *c) {
    return tensor_download(&c->arena, ((struct data *)c->state)->whole);
}

/* Where the device's memory is the host's, the floor is a plain pass from the source's mirror. */
static bool prepare_readback(struct bench_case *c, struct data *d) {
    bool turns = c->op->kind == READBACK_TRANSPOSED;
    c->arena.on_device = false;
    d->heads =
        tensor_new(&c->arena, c->dtype, 2, d->whole->shape, turns ? (int64_t[]){1, c->rows} : NULL);
    c->passes[0] = (struct bench_pass){{d->whole}, d->heads, 0, c->rows * row_bytes(c)};
    if (c->team->own_memory) {
        c->floor = read_plainly;
        c->has_floor = turns;
    }
    return d->heads != NULL;
}

static bool prepare(struct bench_case *c) {
    struct data *d = c->state = arena_alloc(&c->arena, 1, sizeof *d);
    if (!d)
        return false;
    c->arena.on_device |= c->op->kind >= READBACK;
    d->whole = tensor_new(&c->arena, c->dtype, 2, (int64_t[]){c->rows, c->count},
                          (int64_t[]){c->count + c->settings->row_padding, 1});
    if (!d->whole)
        return false;
    if (c->op->kind == ZERO)
        c->passes[0] = (struct bench_pass){{NULL}, d->whole, 0, c->rows * row_bytes(c)};
    else if (!(is_multiplex(c) ? prepare_multiplex : prepare_readback)(c, d))
        return false;
    return fill(c, d->whole, 0) && (!d->heads || fill(c, d->heads, 1));
}

static shardloss_status dispatch(struct bench_case *c, shardloss_event **event) {
    shardloss_context *context = c->team->context;
    struct data *d = c->state;
    int heads = (int)c->settings->heads;
    switch (c->op->kind) {
    case MULTIPLEX:
        return shardloss_multiplex(context, (const DLTensor *const *)d->pointers, heads,
                                   &d->index->dl, &d->whole->dl, event);
    case MULTIPLEX_GRAD:
        return shardloss_multiplex_grad(context, &d->whole->dl, &d->index->dl, d->pointers, heads,
                                        event);
    case ZERO:
        return shardloss_zero(context, &d->whole->dl, event);
    default:
        return shardloss_readback(context, &d->whole->dl, &d->heads->dl, event);
    }
}

static bool call(struct bench_case *c) {
    shardloss_event *event = NULL;
    bool ok = team_ok(c->team, dispatch(c, &event)) &&
              (shardloss_event_wait(event) == SHARDLOSS_OK ||
               FAIL(&c->team->job->failure, "%s", shardloss_event_message(event)));
    shardloss_event_release(event);
    return ok;
}

/* Compares a row, whose elements are `step` bytes apart, with a packed one or with zeros. */
static int64_t wrong_in_row(const struct bench_case *c, const char *got, size_t step,
                            const char *want) {
    static const char zeros[8];
    size_t size = type_size(c->dtype);
    if (c->count == 0 ||
        (step == size && (want ? memcmp(got, want, row_bytes(c)) == 0
                               : !*got && memcmp(got, got + 1, row_bytes(c) - 1) == 0)))
        return 0;
    int64_t wrong = 0;
    for (int64_t j = 0; j < c->count; j++)
        wrong += memcmp(got + j * step, want ? want + j * size : zeros, size) != 0;
    return wrong;
}

static int64_t wrong_in_outputs(const struct bench_case *c, int64_t row) {
    const struct data *d = c->state;
    size_t size = type_size(c->dtype), at = row * d->whole->strides[0] * size;
    const char *whole = d->whole->host + at;
    if (c->op->kind == ZERO)
        return wrong_in_row(c, whole, size, NULL);
    if (!is_multiplex(c))
        return wrong_in_row(c, d->heads->host + row * d->heads->strides[0] * size,
                            d->heads->strides[1] * size, whole);
    int64_t chosen = ((const int64_t *)d->index->host)[row], wrong = 0;
    if (c->op->kind == MULTIPLEX)
        return wrong_in_row(c, whole, size, d->heads->host + chosen * d->head_bytes + at);
    for (int64_t i = 0; i < c->settings->heads; i++)
        wrong += wrong_in_row(c, d->heads->host + i * d->head_bytes + at, size,
                              i == chosen ? whole : NULL);
    return wrong;
}

static bool check(struct bench_case *c, int64_t *wrong) {
    struct data *d = c->state;
    struct tensor *output = c->op->kind == MULTIPLEX || c->op->kind == ZERO ? d->whole : d->heads;
    if (!fill(c, output, 2) || !call(c) || !tensor_download(&c->arena, output))
        return false;
    for (int64_t row = 0; row < c->rows; row++)
        *wrong += wrong_in_outputs(c, row);
    return true;
}

#define DATA_OP(name, kind)                                                                        \
    { name, kind, .prepare = prepare, .call = call, .check = check }

const struct bench_op multiplex_op = DATA_OP("multiplex", MULTIPLEX);
const struct bench_op multiplex_grad_op = DATA_OP("multiplex-grad", MULTIPLEX_GRAD);
const struct bench_op zero_op = DATA_OP("zero", ZERO);
const struct bench_op readback_op = DATA_OP("readback", READBACK);
const struct bench_op readback_transposed_op = DATA_OP("readback-transposed", READBACK_TRANSPOSED);
