/* The fused output layer's check of its own options and tensors. The loss checks the rest. */
#include <inttypes.h>
#include <string.h>

#include "src/training/adamw.h"
#include "src/training/layer.h"

static const char *const names[SL_LAYER_TENSORS] = {"hidden",
                                                    "weight",
                                                    "bias",
                                                    "teacher_hidden",
                                                    "teacher_weight",
                                                    "teacher_bias",
                                                    "hidden_gradient",
                                                    "weight_gradient",
                                                    "bias_gradient",
                                                    "weight_gradient_rest",
                                                    "first_moment",
                                                    "second_moment"};

static const char *fault_in_parts(const shardloss_linear *l) {
    if (!l->hidden || !l->weight)
        return "the layer needs hidden states and a weight";
    if (l->bias_gradient && !l->bias)
        return "there is a bias_gradient, but no bias";
    if (!l->teacher_hidden != !l->teacher_weight || (l->teacher_bias && !l->teacher_weight))
        return "a teacher needs both teacher_hidden and teacher_weight";
    if (l->teacher_start != SHARDLOSS_RANK_ORDER && (!l->teacher_weight || l->teacher_start < 0))
        return "teacher_start needs a teacher, and must not be negative";
    if (l->teacher_weight && l->weight_rows)
        return "a teacher does not go with weight_rows";
    if (l->normalize && (l->bias || l->teacher_bias))
        return "with normalize the logits are cosines, so there is no bias";
    if (l->weight_gradient_rest && (l->add & SHARDLOSS_ADD_WEIGHT_GRADIENT))
        return "a weight_gradient with a rest cannot be added to";
    if (l->update && l->weight_gradient)
        return "an update takes the place of the weight_gradient";
    if (!l->update && (l->first_moment || l->second_moment))
        return "there are moments, but no update";
    return NULL;
}

static const char *fault_in_options(const sl_layer *layer, const sl_request *loss) {
    const int all_flags =
        SHARDLOSS_ADD_HIDDEN_GRADIENT | SHARDLOSS_ADD_WEIGHT_GRADIENT | SHARDLOSS_ADD_BIAS_GRADIENT;
    const shardloss_linear *l = &layer->given;
    if (layer->problem.logits || layer->problem.soft_targets || layer->problem.teacher)
        return "the fused output layer's problem takes no logits, soft targets or teacher";
    if (l->add & ~all_flags)
        return "add has bits that are no SHARDLOSS_ADD_ flag";
    if (l->chunk_rows < 0)
        return "chunk_rows must not be negative";
    if (l->top_classes && (layer->results.top_classes || loss->from_saved))
        return "top_classes is asked for twice, or of a backward pass";
    if (layer->results.saved && !loss->steps)
        return "shardloss_linear_loss saves no records";
    if (l->update && loss->steps)
        return "only shardloss_linear_loss takes an update";
    return fault_in_parts(l);
}

static bool read_tensor(shardloss_context *context, const DLTensor *given, const char *name,
                        bool shape_only, sl_tensor *tensor) {
    return shape_only ? !given || sl_tensor_read_layout(given, name, tensor, &context->error)
                      : sl_tensor_read(&context->device, given, name, tensor, &context->error);
}

static bool read_tensors(sl_layer *layer, shardloss_context *context, bool shapes_only) {
    const shardloss_linear *l = &layer->given;
    const DLTensor *given[SL_LAYER_TENSORS] = {l->hidden,
                                               l->weight,
                                               l->bias,
                                               l->teacher_hidden,
                                               l->teacher_weight,
                                               l->teacher_bias,
                                               l->hidden_gradient,
                                               l->weight_gradient,
                                               l->bias_gradient,
                                               l->weight_gradient_rest,
                                               l->first_moment,
                                               l->second_moment};
    for (int i = 0; i < SL_LAYER_TENSORS; i++) {
        sl_tensor *tensor = &layer->tensors[i].given;
        if (!read_tensor(context, given[i], names[i], shapes_only, tensor) ||
            (i != SL_GRADIENT_REST && !sl_check_matrix_type(tensor, &context->error)))
            return false;
    }
    return read_tensor(context, l->weight_rows, "weight_rows", shapes_only, &layer->weight_rows);
}

static bool check_head(sl_head *head, const sl_staged *tensors, sl_error *error) {
    const sl_tensor *hidden = &tensors[SL_HIDDEN].given, *weight = &tensors[SL_WEIGHT].given;
    const sl_tensor *bias = &tensors[SL_BIAS].given;
    head->features = hidden->axes ? hidden->shape[hidden->axes - 1] : 0;
    if (head->features < 1 || head->features > INT32_MAX || weight->axes != 2 ||
        weight->shape[1] != head->features)
        return sl_invalid(error,
                          "%s of shape %s and %s of shape %s are not [rows..., H] and "
                          "[classes, H], with H above 0 and below 2^31",
                          hidden->name, sl_shape_of(hidden).text, weight->name,
                          sl_shape_of(weight).text);
    if (!sl_same_type(hidden, weight))
        return sl_invalid(error, "%s: its type differs from that of %s", weight->name,
                          hidden->name);
    return !bias->name || (bias->axes == 1 && bias->shape[0] == weight->shape[0]) ||
           sl_invalid(error, "%s: shape %s does not match the weight's %" PRId64 " classes",
                      bias->name, sl_shape_of(bias).text, weight->shape[0]);
}

static bool check_teacher(sl_layer *layer, sl_error *error) {
    const sl_tensor *own = &layer->tensors[SL_HIDDEN].given;
    const sl_tensor *teacher = &layer->tensors[SL_TEACHER_HIDDEN].given;
    layer->head_count = teacher->name ? 2 : 1;
    if (!teacher->name)
        return true;
    if (teacher->axes != own->axes ||
        memcmp(teacher->shape, own->shape, (own->axes - 1) * sizeof *own->shape) != 0)
        return sl_invalid(error, "teacher_hidden: shape %s has other rows than hidden's %s",
                          sl_shape_of(teacher).text, sl_shape_of(own).text);
    return check_head(&layer->heads[1], layer->tensors + SL_HEAD_TENSORS, error);
}

static bool check_gradients(const sl_layer *layer, sl_error *error) {
    for (int i = SL_HIDDEN; i <= SL_BIAS; i++) {
        const sl_tensor *gradient = &layer->tensors[SL_HIDDEN_GRADIENT + i].given;
        sl_tensor model = layer->tensors[i].given;
        if (i != SL_HIDDEN)
            model.shape[0] = layer->classes;
        if (gradient->name && !sl_same_shape(gradient, &model))
            return sl_invalid(error, "%s: its shape is %s, and must be %s", gradient->name,
                              sl_shape_of(gradient).text, sl_shape_of(&model).text);
    }
    return sl_check_rest(&layer->tensors[SL_GRADIENT_REST].given,
                         &layer->tensors[SL_WEIGHT_GRADIENT].given, error);
}

static bool check_update(sl_layer *layer, sl_error *error) {
    static const int updated[] = {SL_WEIGHT, SL_FIRST_MOMENT, SL_SECOND_MOMENT};
    if (!layer->given.update)
        return true;
    if (!sl_read_adamw(layer->given.update, &layer->update, error))
        return false;
    if (layer->update.rows && layer->update.rows != layer->given.weight_rows)
        return sl_invalid(error, "an update's rows are the layer's weight_rows");
    for (size_t i = 0; i < sizeof updated / sizeof *updated; i++)
        if (!sl_check_adamw_tensor(&layer->tensors[updated[i]].given, names[updated[i]],
                                   &layer->tensors[SL_WEIGHT].given, error))
            return false;
    return true;
}

static bool check(sl_layer *layer, shardloss_context *context, const sl_layer_request *request,
                  bool shapes_only) {
    sl_error *error = &context->error;
    const sl_request *loss = &request->loss;
    if (!sl_read_struct(&layer->given, sizeof layer->given, request->layer, "shardloss_linear",
                        error) ||
        !sl_read_struct(&layer->problem, sizeof layer->problem, loss->problem, "shardloss_problem",
                        error) ||
        !sl_read_struct(&layer->results, sizeof layer->results, loss->results, "shardloss_results",
                        error))
        return false;
    const char *fault = fault_in_options(layer, loss);
    if (fault)
        return sl_invalid(error, "%s", fault);
    if (!read_tensors(layer, context, shapes_only) ||
        !check_head(&layer->heads[0], layer->tensors, error))
        return false;
    layer->classes = layer->weight_rows.name ? layer->weight_rows.elements
                                             : layer->tensors[SL_WEIGHT].given.shape[0];
    return check_teacher(layer, error) && check_gradients(layer, error) &&
           check_update(layer, error);
}

static void describe_logits(sl_layer *layer) {
    const sl_tensor *hidden = &layer->tensors[SL_HIDDEN].given;
    memcpy(layer->logits_shape, hidden->shape, sizeof layer->logits_shape);
    layer->logits_shape[hidden->axes - 1] = layer->classes;
    layer->logits = (DLTensor){.device = {kDLCPU, 0},
                               .ndim = hidden->axes,
                               .dtype = {kDLFloat, 32, 1},
                               .shape = layer->logits_shape};
    layer->problem.logits = &layer->logits;
    layer->problem.teacher = layer->head_count > 1 ? &layer->logits : NULL;
    layer->problem.axis = -1;
    if (layer->given.top_classes)
        layer->results.top_classes = layer->given.top_classes;
}

sl_request sl_check_layer(sl_layer *layer, shardloss_context *context,
                          const sl_layer_request *request, bool shapes_only) {
    layer->request = request;
    layer->given = (shardloss_linear)SHARDLOSS_LINEAR_INIT;
    layer->problem = (shardloss_problem)SHARDLOSS_PROBLEM_INIT;
    layer->results = (shardloss_results)SHARDLOSS_RESULTS_INIT;
    if (context->error.status == SHARDLOSS_OK && check(layer, context, request, shapes_only))
        describe_logits(layer);
    layer->problem.size = sizeof layer->problem;
    layer->results.size = sizeof layer->results;
    sl_request loss = request->loss;
    loss.problem = &layer->problem;
    loss.results = &layer->results;
    loss.emits = sl_layer_has(layer, SL_HIDDEN_GRADIENT) || sl_wants_weight_gradient(layer) ||
                 sl_layer_has(layer, SL_BIAS_GRADIENT) || loss.from_saved;
    loss.by_tiles = true;
    loss.extend = sl_plan_layer;
    loss.user = layer;
    return loss;
}

static bool check_apart(const sl_tensor *output, const sl_tensor *other, sl_error *error) {
    return output == other || !sl_may_overlap(output, other) ||
           sl_invalid(error, "%s overlaps %s", output->name, other->name);
}

bool sl_check_layer_overlap(const sl_layer *layer) {
    const sl_call *call = &layer->call;
    bool ok = true;
    for (int i = 0; ok && i < SL_LAYER_TENSORS; i++) {
        const sl_tensor *own = &layer->tensors[i].given;
        bool is_output = sl_layer_writes(layer, i);
        if (!own->name)
            continue;
        ok = check_apart(&call->given_workspace, own, call->error) &&
             (!is_output || (sl_tensor_check_writable(own, call->error) &&
                             check_apart(own, &layer->weight_rows, call->error)));
        for (int other = 0; ok && is_output && other < SL_LAYER_TENSORS; other++)
            ok = check_apart(own, &layer->tensors[other].given, call->error);
        for (int list = is_output ? 0 : LIST_ROW_LOSS; ok && list < SL_SMALL_TENSORS; list++)
            ok = check_apart(own, &call->small[list], call->error);
    }
    return ok;
}

bool sl_check_can_sum(const sl_call *call, const char *what) {
    const sl_group *group = &call->context->group;
    return call->steps.sum || group->has_mpi || group->collective.sum ||
           sl_invalid(call->error, "%s needs a collective that has a sum", what);
}
