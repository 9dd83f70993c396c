/* Every type, target, option and call, on random problems, against the reference. */
#include "sweep.h"

enum {
    USUAL = MASKS | ROW_UPSTREAM | SCALE | ROW_WEIGHTS | Z_LOSS,
    EVERYTHING = USUAL | SMOOTHING | SOFTCAP | CLASS_WEIGHTS | ENTROPY | ARGMAX,
    BACKWARD_INPUT = OUTPUT_GRADIENT | MASKS | SCALE
};

#define PLAN(type, dense_type, features, operation, from)                                          \
    (&(sweep){{type, dense_type, features}, operation, SHARDLOSS_##from})
#define SWEEP(name, ...)                                                                           \
    { name, run_sweep, PLAN(__VA_ARGS__), 0, 0 }

int main(int argc, char **argv) {
    const test tests[] = {
        SWEEP("plain_f32", F32, F32, LABEL | MASKS, LOSS_GRAD, LOGITS),
        SWEEP("plain_bf16", BF16, BF16, LABEL | MASKS, LOSS_GRAD, LOGITS),
        SWEEP("plain_f16", F16, F16, LABEL | MASKS, LOSS_GRAD, LOGITS),
        SWEEP("plain_f64", F64, F64, LABEL | MASKS, LOSS_GRAD, LOGITS),
        SWEEP("weights_f32", F32, F32, LABEL | USUAL | CLASS_WEIGHTS, LOSS_GRAD, LOGITS),
        SWEEP("weights_bf16", BF16, BF16, LABEL | USUAL | CLASS_WEIGHTS, LOSS_GRAD, LOGITS),
        SWEEP("smoothing_f32", F32, F32, LABEL | SMOOTHING | MASKS | SCALE, LOSS_GRAD, LOGITS),
        SWEEP("softcap_f32", F32, F32, LABEL | USUAL | SOFTCAP, LOSS_GRAD, LOGITS),
        SWEEP("entropy_f32", F32, F32, LABEL | (USUAL ^ Z_LOSS) | ENTROPY | ARGMAX, LOSS_GRAD,
              LOGITS),
        SWEEP("everything_bf16", BF16, BF16, LABEL | EVERYTHING, LOSS_GRAD, LOGITS),
        SWEEP("everything_f64", F64, F64, LABEL | EVERYTHING, LOSS_GRAD, LOGITS),
        SWEEP("k_labels_f32", F32, F32, K_LABELS | USUAL | CLASS_WEIGHTS, LOSS_GRAD, LOGITS),
        SWEEP("k_labels_bf16", BF16, BF16, K_LABELS | EVERYTHING, LOSS_GRAD, LOGITS),
        SWEEP("soft_f32", F32, F32, SOFT_TARGETS | (USUAL ^ Z_LOSS), LOSS_GRAD, LOGITS),
        SWEEP("soft_f16", F16, F32, SOFT_TARGETS | LABEL | EVERYTHING, LOSS_GRAD, LOGITS),
        SWEEP("forward_kl_f32", F32, BF16, FORWARD_KL | (USUAL ^ Z_LOSS), LOSS_GRAD, LOGITS),
        SWEEP("reverse_kl_f32", F32, F32, REVERSE_KL | (USUAL ^ Z_LOSS), LOSS_GRAD, LOGITS),
        SWEEP("reverse_kl_bf16", BF16, F16, REVERSE_KL | LABEL | USUAL | SOFTCAP | ENTROPY,
              LOSS_GRAD, LOGITS),
        SWEEP("jensen_shannon_f32", F32, F32, JENSEN_SHANNON | (USUAL ^ Z_LOSS), LOSS_GRAD, LOGITS),
        SWEEP("jensen_shannon_bf16", BF16, F32,
              JENSEN_SHANNON | LABEL | USUAL | SOFTCAP | ENTROPY | ARGMAX | ROW_TEMPERATURES,
              LOSS_GRAD, LOGITS),
        SWEEP("row_temperatures_f32", F32, F32, LABEL | USUAL | ROW_TEMPERATURES | ENTROPY,
              LOSS_GRAD, LOGITS),
        SWEEP("margin_f32", F32, F32, LABEL | MARGIN | MASKS | ROW_UPSTREAM, LOSS_GRAD, LOGITS),
        SWEEP("margin_bf16", BF16, BF16,
              LABEL | MARGIN | SMOOTHING | CLASS_WEIGHTS | ROW_WEIGHTS | ARGMAX, LOSS_GRAD, LOGITS),
        SWEEP("margin_softmax_f32", F32, F32, LABEL | MARGIN, SOFTMAX, LOGITS),
        SWEEP("softmax_f16", F16, F16, LABEL | USUAL | SOFTCAP | ARGMAX, SOFTMAX, LOGITS),
        SWEEP("log_softmax_bf16", BF16, BF16, MASKS | SCALE | ENTROPY, LOG_SOFTMAX, LOGITS),
        SWEEP("from_softmax_f32", F32, F32, LABEL | USUAL, BACKWARD, SOFTMAX),
        SWEEP("from_log_softmax_f32", F32, F32, LABEL | SMOOTHING | MASKS | ROW_UPSTREAM, BACKWARD,
              LOG_SOFTMAX),
        SWEEP("softmax_backward_bf16", BF16, F32, BACKWARD_INPUT | SOFTCAP, SOFTMAX_BACKWARD,
              LOGITS),
        SWEEP("log_softmax_backward_f64", F64, F64, BACKWARD_INPUT, LOG_SOFTMAX_BACKWARD, LOGITS),
        SWEEP("softmax_backward_from_output", F32, F32, BACKWARD_INPUT, SOFTMAX_BACKWARD, SOFTMAX),
        SWEEP("log_softmax_backward_from_output", F32, F32, BACKWARD_INPUT, LOG_SOFTMAX_BACKWARD,
              LOG_SOFTMAX),
        SWEEP("topk_f32", F32, F32, MASKS | SCALE, TOPK, LOGITS),
        SWEEP("topk_bf16", BF16, BF16, MASKS | SOFTCAP | ROW_TEMPERATURES, TOPK, LOGITS),
    };
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}
