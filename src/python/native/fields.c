#include "arguments.h"

#include "fields.h"

#define PLACE(member) offsetof(arguments, member), sizeof(((arguments *)0)->member)
#define FIELD(member, kind)                                                                        \
    {                                                                                              \
#member, PLACE(member), kind, {                                                            \
            NULL                                                                                   \
        }                                                                                          \
    }
#define OPTION(name, kind)                                                                         \
    {                                                                                              \
#name, PLACE(problem.name), kind, {                                                        \
            NULL                                                                                   \
        }                                                                                          \
    }

/* NOLINTBEGIN(bugprone-sizeof-expression): some fields are pointers to structs. */
const field fields[] = {
    FIELD(config.threads, INTEGER),
    FIELD(config.queue, ADDRESS),
    FIELD(config.device.device_type, INTEGER),
    FIELD(config.device.device_id, INTEGER),

    FIELD(collective.rank, INTEGER),
    FIELD(collective.ranks, INTEGER),
    FIELD(collective.user, OBJECT),

    FIELD(info.rank, INTEGER_ANSWER),
    FIELD(info.ranks, INTEGER_ANSWER),
    FIELD(info.cores, INTEGER_ANSWER),
    FIELD(info.threads, INTEGER_ANSWER),
    FIELD(info.is_gpu, INTEGER_ANSWER),
    FIELD(info.shares_host_memory, INTEGER_ANSWER),
    FIELD(info.kernel_shape, INTEGER_ANSWER),
    FIELD(info.host, TEXT_ANSWER),
    FIELD(info.platform, TEXT_ANSWER),
    FIELD(info.device, TEXT_ANSWER),
    FIELD(info.buffer_limit, INTEGER_ANSWER),
    FIELD(info.latency, REAL_ANSWER),
    FIELD(info.messages, INTEGER_ANSWER),
    FIELD(info.scan_seconds, REAL_ANSWER),
    FIELD(info.combine_seconds, REAL_ANSWER),
    FIELD(info.emit_seconds, REAL_ANSWER),

    OPTION(logits, TENSOR),
    OPTION(labels, TENSOR),
    OPTION(label_weights, TENSOR),
    OPTION(soft_targets, TENSOR),
    OPTION(teacher, TENSOR),
    OPTION(class_weights, TENSOR),
    OPTION(row_weights, TENSOR),
    OPTION(row_temperatures, TENSOR),
    OPTION(axis, INTEGER),
    OPTION(start, INTEGER),
    OPTION(vocab_size, INTEGER),
    OPTION(ignore_index, INTEGER),
    OPTION(smoothing_spares_label, INTEGER),
    OPTION(denominator, REAL),
    OPTION(label_smoothing, REAL),
    OPTION(z_loss, REAL),
    OPTION(logit_scale, REAL),
    OPTION(softcap, REAL),
    OPTION(temperature, REAL),
    OPTION(beta, REAL),
    OPTION(margin, REALS),
    {"content", PLACE(problem.content), CHOICE, {"logits", "softmax", "log_softmax"}},
    {"divergence", PLACE(problem.divergence), CHOICE, {"forward", "reverse", "jensen_shannon"}},
    {"reduction", PLACE(problem.reduction), CHOICE, {"mean", "sum"}},

    FIELD(upstream.loss, REAL),
    FIELD(upstream.reduced_loss, TENSOR),
    FIELD(upstream.row_loss, TENSOR),
    FIELD(upstream.log_probs, TENSOR),
    FIELD(upstream.entropy, TENSOR),
    FIELD(upstream.lse, TENSOR),

    FIELD(results.reduced_loss, TENSOR),
    FIELD(results.totals, TENSOR),
    FIELD(results.row_loss, TENSOR),
    FIELD(results.row_z_loss, TENSOR),
    FIELD(results.log_probs, TENSOR),
    FIELD(results.entropy, TENSOR),
    FIELD(results.lse, TENSOR),
    FIELD(results.argmax, TENSOR),
    FIELD(results.top_classes, TENSOR),
    FIELD(results.top_log_probs, TENSOR),
    FIELD(results.saved, ADDRESS),
    FIELD(results.saved_size, INTEGER),
    FIELD(results.want_accuracy, INTEGER),
    FIELD(results.loss, REAL_ANSWER),
    FIELD(results.z_loss, REAL_ANSWER),
    FIELD(results.sum, REAL_ANSWER),
    FIELD(results.denominator, REAL_ANSWER),
    FIELD(results.count, INTEGER_ANSWER),
    FIELD(results.correct, INTEGER_ANSWER),

    FIELD(steps.output, INTEGER),
    FIELD(steps.wait, INTEGER),
    FIELD(steps.output_gradient, TENSOR),
    FIELD(steps.workspace, TENSOR),
    FIELD(steps.saved, TENSOR),
    FIELD(steps.user, OBJECT),
    FIELD(steps.workspace_bytes, INTEGER_ANSWER),
    FIELD(steps.message_bytes, INTEGER_ANSWER),

    FIELD(layer.hidden, TENSOR),
    FIELD(layer.weight, TENSOR),
    FIELD(layer.bias, TENSOR),
    FIELD(layer.hidden_gradient, TENSOR),
    FIELD(layer.weight_gradient, TENSOR),
    FIELD(layer.weight_gradient_rest, TENSOR),
    FIELD(layer.bias_gradient, TENSOR),
    FIELD(layer.teacher_hidden, TENSOR),
    FIELD(layer.teacher_weight, TENSOR),
    FIELD(layer.teacher_bias, TENSOR),
    FIELD(layer.weight_rows, TENSOR),
    FIELD(layer.chunk_rows, INTEGER),
    FIELD(layer.teacher_start, INTEGER),
    FIELD(layer.normalize, INTEGER),
    FIELD(layer.unsummed, INTEGER),
    FIELD(layer.gather_rows, INTEGER),

    FIELD(sample.rate, REAL),
    FIELD(sample.seed, INTEGER),
    FIELD(sample.step, INTEGER),
    FIELD(sample.shard_classes, INTEGER),
    FIELD(sample.weight_rows, TENSOR),
    FIELD(sample.labels, TENSOR),
    FIELD(sample.count, INTEGER_ANSWER),
    FIELD(sample.start, INTEGER_ANSWER),
    FIELD(sample.vocab_size, INTEGER_ANSWER),

    FIELD(call.output, TENSOR),
    FIELD(call.input, TENSOR),
    FIELD(call.index, TENSOR),
    FIELD(call.factor, TENSOR),
    FIELD(call.rest, TENSOR),
    FIELD(call.heads, TENSOR_LIST),
    FIELD(call.k, INTEGER),
    FIELD(call.status, INTEGER),
    FIELD(call.message, TEXT),
};
/* NOLINTEND(bugprone-sizeof-expression) */

const size_t field_count = sizeof fields / sizeof *fields;
