/* The ops of shardloss/loss.h and shardloss/queued.h, and the three-allreduce baseline. */
#include "bench/baseline.h"
#include "bench/reference.h"

static const char *refuses(const struct bench_op *op, const struct bench_settings *s,
                           DLDataType dtype) {
    (void)dtype;
    bool teacher = s->target == TARGET_TEACHER;
    if (is_backward(op->kind) && s->from_output && s->problem.softcap > 0)
        return "--from-output cannot undo a softcap";
    if (!has_target(op->kind))
        return NULL;
    if (op->kind == BACKWARD && s->from_output &&
        (teacher || s->entropy || has_margin(&s->problem)))
        return "--from-output takes no teacher, --entropy or --margin";
    if (teacher && (s->problem.label_smoothing > 0 || s->class_weights))
        return "a teacher takes neither --label-smoothing nor --class-weights";
    if (s->log_probs && s->labels_per_row > 1)
        return "--log-probs needs one label a row";
    bool dense = s->problem.label_smoothing > 0 || s->target == TARGET_SOFT ||
                 (teacher && s->problem.divergence == SHARDLOSS_FORWARD_KL) ||
                 (teacher && s->problem.beta == 0);
    return dense && s->masked > 0 ? "with --masked, this target makes every loss infinite" : NULL;
}

/* The call that comes before a backward one. */
static bool run_forward(struct bench_case *c) {
    struct batch *b = c->state;
    shardloss_context *context = c->team->context;
    shardloss_results *results = b->kind == BACKWARD ? &b->results : NULL;
    b->problem.content = SHARDLOSS_LOGITS;
    if (!is_backward(b->kind) || (!results && !c->settings->from_output))
        return true;
    if (!team_agree(c->team))
        return false;
    if (!c->settings->from_output)
        return team_ok(c->team, shardloss_forward(context, &b->problem, results));
    bool log = b->kind == LOG_SOFTMAX_BACKWARD;
    shardloss_status status = (log ? shardloss_log_softmax : shardloss_softmax)(
        context, &b->problem, results, &b->logits->dl);
    b->problem.content = log ? SHARDLOSS_LOG_SOFTMAX : SHARDLOSS_SOFTMAX;
    return team_ok(c->team, status);
}

static bool refresh(struct bench_case *c, int64_t iteration) {
    bool ok = batch_refresh(c, iteration);
    return run_forward(c) && ok;
}

static shardloss_status dispatch(shardloss_context *context, struct batch *b) {
    const shardloss_problem *problem = &b->problem;
    switch (b->kind) {
    case LOSS:
        return shardloss_forward(context, problem, &b->results);
    case BACKWARD:
        return shardloss_backward(context, problem, b->results.saved, b->results.saved_size,
                                  &b->upstream, &b->output->dl);
    case SOFTMAX:
        return shardloss_softmax(context, problem, NULL, &b->output->dl);
    case LOG_SOFTMAX:
        return shardloss_log_softmax(context, problem, NULL, &b->output->dl);
    case SOFTMAX_BACKWARD:
        return shardloss_softmax_backward(context, problem, &b->other->dl, &b->output->dl);
    case LOG_SOFTMAX_BACKWARD:
        return shardloss_log_softmax_backward(context, problem, &b->other->dl, &b->output->dl);
    case TOPK:
        return shardloss_topk(context, problem, b->top_classes->shape[1], &b->top_classes->dl,
                              &b->top_log_probs->dl);
    default:
        return shardloss_loss_grad(context, problem, &b->upstream, &b->results, &b->output->dl);
    }
}

static bool call(struct bench_case *c) {
    c->split.size = sizeof c->split;
    return team_ok(c->team, dispatch(c->team->context, c->state)) &&
           team_ok(c->team, shardloss_context_info(c->team->context, &c->split));
}

/* Through the host, which is all that plain MPI can do. Every rank takes part, even after a
 * failure. */
static void gather_messages(struct bench_case *c, struct batch *b) {
    int bytes = (int)b->steps.message_bytes;
    team_ok(c->team, shardloss_wait(c->team->context));
    tensor_download(&c->arena, b->message);
    WITH_DEADLINE(c->team->job, "the allgather between the steps",
                  MPI_Allgather(b->message->host, bytes, MPI_BYTE, b->messages->host, bytes,
                                MPI_BYTE, c->team->comm));
    tensor_upload(&c->arena, b->messages);
}

static bool call_steps(struct bench_case *c) {
    struct batch *b = c->state;
    struct team *team = c->team;
    shardloss_context *context = team->context;
    do {
        team_ok(team, shardloss_scan(context, &b->problem, &b->results, &b->steps));
        if (b->messages)
            gather_messages(c, b);
    } while (!team_failed(team) &&
             team_ok(team, shardloss_finish(context, &b->problem, &b->results, &b->steps)) &&
             b->steps.again);
    return !team_failed(team) &&
           team_ok(team,
                   shardloss_emit(context, &b->problem, &b->upstream, &b->steps, &b->output->dl)) &&
           team_ok(team, shardloss_wait(context));
}

static bool call_enqueue(struct bench_case *c) {
    struct batch *b = c->state;
    shardloss_context *context = c->team->context;
    return team_ok(c->team, shardloss_enqueue(context, &b->problem, &b->upstream, &b->results,
                                              &b->steps, &b->output->dl)) &&
           team_ok(c->team, shardloss_wait(context));
}

static bool check(struct bench_case *c, int64_t *wrong) {
    struct batch *b = c->state;
    struct reference reference;
    batch_repeat(c);
    reference_start(c, &reference);
    if (!team_agree(c->team) || !run_forward(c))
        return false;
    if (b->problem.content != SHARDLOSS_LOGITS)
        reference_take_stored(c, &reference);
    if (!team_agree(c->team))
        return false;
    reference_compute(c, &reference);
    if (!c->op->call(c) || !arena_download(&c->arena))
        return false;
    *wrong += count_wrong(c, &reference);
    return true;
}

#define LOSS_OP(name, kind)                                                                        \
    { name, kind, refuses, batch_prepare, refresh, call, .check = check }

const struct bench_op loss_op = LOSS_OP("loss", LOSS);
const struct bench_op loss_grad_op = LOSS_OP("loss-grad", LOSS_GRAD);
const struct bench_op backward_op = LOSS_OP("backward", BACKWARD);
const struct bench_op softmax_op = LOSS_OP("softmax", SOFTMAX);
const struct bench_op log_softmax_op = LOSS_OP("log-softmax", LOG_SOFTMAX);
const struct bench_op softmax_backward_op = LOSS_OP("softmax-backward", SOFTMAX_BACKWARD);
const struct bench_op log_softmax_backward_op =
    LOSS_OP("log-softmax-backward", LOG_SOFTMAX_BACKWARD);
const struct bench_op topk_op = LOSS_OP("topk", TOPK);
const struct bench_op steps_op = {"steps", STEPS,      refuses,       batch_prepare,
                                  refresh, call_steps, .check = check};
const struct bench_op enqueue_op = {"enqueue", ENQUEUE,      refuses,       batch_prepare,
                                    refresh,   call_enqueue, .check = check};

const struct bench_op three_allreduce_op = {
    .name = "three-allreduce",
    .kind = THREE_ALLREDUCE,
    .refuses = baseline_refuses,
    .prepare = baseline_prepare,
    .refresh = refresh,
    .call = baseline_call,
    .check = check,
    .release = baseline_release,
};
