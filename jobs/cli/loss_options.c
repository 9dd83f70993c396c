#include "cli/loss_options.h"

void add_loss_options(struct option_table *table, shardloss_problem *problem,
                      const char **class_weights, bool any_target) {
    const struct option_spec always[] = {
        {.help = "Loss"},
        {"ignore-index", "N", "rows with this label count for nothing (default -100)",
         .integer = &problem->ignore_index, .needs = NEEDS_LABELS},
        {"class-weights", "FILE", "a weight for each class", .text = class_weights,
         .needs = NEEDS_TARGET | NEEDS_NO_TEACHER},
        {"label-smoothing", "E", "spread this share of the target over all classes",
         .real = &problem->label_smoothing, .range = ZERO_TO_ONE,
         .needs = NEEDS_TARGET | NEEDS_NO_TEACHER},
        {"z-loss", "FACTOR", "add FACTOR * lse^2 to each row", .real = &problem->z_loss,
         .range = NOT_NEGATIVE, .needs = NEEDS_TARGET},
        {"margin", "M1,M2,M3", "the label's cosine x becomes cos(M1 acos x + M2) - M3",
         .reals = problem->margin, .count = 3,
         .needs = NEEDS_LABELS | NEEDS_ONE_LABEL | NEEDS_NO_DENSE_TARGET | NEEDS_NO_TOP_K |
                  NEEDS_COSINES},
        {"logit-scale", "S", "multiply the logits by S", .real = &problem->logit_scale,
         .range = POSITIVE},
        {"softcap", "CAP", "then take CAP * tanh(logit / CAP)", .real = &problem->softcap,
         .range = POSITIVE},
    };
    const struct option_spec of_any_target[] = {
        {"temperature", "T", "divide the logits, and the teacher's, by T",
         .real = &problem->temperature, .range = POSITIVE},
        {"divergence", "forward|reverse|js",
         "KL(teacher||student) (default), its reverse, or Jensen-Shannon",
         .choice = (int *)&problem->divergence, .needs = NEEDS_TEACHER},
        {"beta", "B", "the teacher's share of Jensen-Shannon's mixture (default 0.5)",
         .real = &problem->beta, .range = ZERO_TO_ONE, .needs = NEEDS_JENSEN_SHANNON},
        {"reduction", "mean|sum", "over the rows (default mean)",
         .choice = (int *)&problem->reduction, .needs = NEEDS_TARGET},
        {"denominator", "X", "what the mean divides by (default: the rows' weight)",
         .real = &problem->denominator, .range = POSITIVE, .needs = NEEDS_TARGET | NEEDS_MEAN},
    };
    option_table_add(table, always, sizeof always / sizeof *always);
    if (any_target)
        option_table_add(table, of_any_target, sizeof of_any_target / sizeof *of_any_target);
}
