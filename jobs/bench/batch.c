#include "bench/batch.h"

static DLTensor *view(struct tensor *tensor) {
    return tensor ? &tensor->dl : NULL;
}

static struct layout layout_of(const struct bench_case *c) {
    int64_t inner = c->settings->inner ? c->settings->inner : c->rows;
    int64_t padding = c->settings->row_padding;
    if (inner == 1)
        return (struct layout){c->rows, 1, c->count + padding, 1};
    /* A product that wraps is never used: the allocation is refused first. */
    int64_t slab = (int64_t)((uint64_t)c->count * (uint64_t)(inner + padding));
    return (struct layout){c->rows / inner, inner, slab, inner + padding};
}

static struct tensor *like_logits(struct bench_case *c, const struct layout *layout) {
    return tensor_new(&c->arena, c->dtype, layout->inner == 1 ? 2 : 3,
                      (int64_t[]){layout->outer, c->count, layout->inner},
                      (int64_t[]){layout->outer_stride, layout->class_stride, 1});
}

static struct tensor *per_row(struct bench_case *c, bool wanted, DLDataType type, int64_t width) {
    return wanted ? tensor_small(&c->arena, type, c->rows, width) : NULL;
}

static DLDataType result_type(const struct bench_case *c) {
    return c->dtype.bits == 64 ? TYPE_F64 : TYPE_F32;
}

static void add_target(struct bench_case *c, struct batch *b) {
    const struct bench_settings *s = c->settings;
    int64_t width = s->labels_per_row > 1 ? s->labels_per_row : 0;
    b->labels = per_row(c, true, TYPE_I64, width);
    b->label_weights = per_row(c, width > 0, TYPE_F32, width);
    b->row_weights = per_row(c, s->row_weights, TYPE_F32, 0);
    b->class_weights = s->class_weights ? tensor_small(&c->arena, TYPE_F32, c->vocab, 0) : NULL;
    b->other = s->target == TARGET_LABELS ? NULL : like_logits(c, &b->layout);

    b->problem = s->problem;
    b->problem.labels = view(b->labels);
    b->problem.label_weights = view(b->label_weights);
    b->problem.row_weights = view(b->row_weights);
    b->problem.class_weights = view(b->class_weights);
    b->problem.soft_targets = s->target == TARGET_SOFT ? view(b->other) : NULL;
    b->problem.teacher = s->target == TARGET_TEACHER ? view(b->other) : NULL;
}

static void add_results(struct bench_case *c, struct batch *b) {
    const struct bench_settings *s = c->settings;
    b->row_loss = per_row(c, true, result_type(c), 0);
    b->entropy = per_row(c, s->entropy, result_type(c), 0);
    b->log_probs = per_row(c, s->log_probs, result_type(c), 0);
    b->lse = per_row(c, s->lse, result_type(c), 0);
    b->top_classes = per_row(c, s->accuracy, TYPE_I64, 0);
    b->results.row_loss = view(b->row_loss);
    b->results.entropy = view(b->entropy);
    b->results.log_probs = view(b->log_probs);
    b->results.lse = view(b->lse);
    b->results.argmax = view(b->top_classes);
    if (b->kind == BACKWARD) {
        b->results.saved_size = shardloss_saved_size(c->rows);
        b->results.saved = arena_alloc(&c->arena, b->results.saved_size, 1);
    }

    b->row_upstream = per_row(c, s->entropy || s->log_probs || s->lse, TYPE_F32, 0);
    b->upstream.entropy = s->entropy ? view(b->row_upstream) : NULL;
    b->upstream.log_probs = s->log_probs ? view(b->row_upstream) : NULL;
    b->upstream.lse = s->lse ? view(b->row_upstream) : NULL;
}

static struct tensor *words(struct bench_case *c, size_t bytes) {
    return tensor_small(&c->arena, TYPE_I64, (int64_t)((bytes + 7) / 8), 0);
}

static void add_steps(struct bench_case *c, struct batch *b) {
    struct team *team = c->team;
    b->reduced_loss = tensor_small(&c->arena, result_type(c), 1, 0);
    b->results.reduced_loss = view(b->reduced_loss);
    if (team_failed(team) ||
        !team_ok(team, shardloss_size_steps(team->context, &b->problem, &b->results, &b->steps)) ||
        b->kind == ENQUEUE)
        return;
    b->message = words(c, b->steps.message_bytes);
    b->messages = team->info.ranks > 1 ? words(c, team->info.ranks * b->steps.message_bytes) : NULL;
    b->steps.message = view(b->message);
    b->steps.messages = view(b->messages);
    b->steps.saved = view(words(c, b->steps.saved_bytes));
}

/* An ignored row need not be read, but its gradient must be written. Padding need not be moved. */
static void set_passes(struct bench_case *c, const struct batch *b) {
    size_t row_bytes = c->count * type_size(c->dtype);
    size_t ignored = has_target(b->kind) ? (size_t)(c->settings->ignored * (double)c->rows) : 0;
    size_t scanned = (c->rows - ignored) * row_bytes;
    c->passes[0] = (struct bench_pass){{b->logits, b->other}, b->output, 0, scanned};
    if (b->output)
        c->passes[1] = (struct bench_pass){{NULL}, b->output, scanned, ignored * row_bytes};
    if (b->kind == STEPS) /* scan and emit each read the logits */
        c->passes[2] = (struct bench_pass){{b->logits, b->other}, NULL, 0, scanned};
}

bool batch_prepare(struct bench_case *c) {
    const struct bench_settings *s = c->settings;
    struct batch *b = arena_alloc(&c->arena, 1, sizeof *b);
    if (!b)
        return false;
    c->state = b;
    *b = (struct batch){.kind = c->op->kind,
                        .layout = layout_of(c),
                        .problem = SHARDLOSS_PROBLEM_INIT,
                        .results = SHARDLOSS_RESULTS_INIT,
                        .upstream = SHARDLOSS_UPSTREAM_INIT,
                        .steps = SHARDLOSS_STEPS_INIT};
    c->arena.small_on_device = c->arena.on_device && is_queued(b->kind);
    b->logits = like_logits(c, &b->layout);
    if (!b->logits)
        return false;
    if (b->kind != LOSS && b->kind != TOPK)
        b->output = s->separate ? like_logits(c, &b->layout) : b->logits;
    if (has_target(b->kind)) {
        add_target(c, b);
        add_results(c, b);
    } else if (is_softmax_backward(b->kind)) {
        b->other = like_logits(c, &b->layout);
    } else if (b->kind == TOPK) {
        int64_t k = s->top_k < c->vocab ? s->top_k : c->vocab;
        b->top_classes = per_row(c, true, TYPE_I64, k);
        b->top_log_probs = per_row(c, true, result_type(c), k);
    }
    b->problem.logits = view(b->logits);
    b->problem.axis = 1;
    b->problem.start = c->start;
    b->problem.vocab_size = c->vocab;
    b->problem.logit_scale = s->problem.logit_scale;
    b->problem.softcap = s->problem.softcap;
    b->problem.temperature = s->problem.temperature;
    if (is_queued(b->kind))
        add_steps(c, b);
    set_passes(c, b);
    return !team_failed(c->team) && batch_fill(c);
}
