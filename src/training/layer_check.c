/* The fused output layer's check: its own tensors, then the loss's check of the whole batch. */
#include <inttypes.h>

#include "src/loss/check.h"
#include "src/loss/shard.h"
#include "src/training/layer.h"

static bool check_options(const sl_layer *layer, const shardloss_problem *problem) {
    const int all_flags =
        SHARDLOSS_ADD_HIDDEN_GRADIENT | SHARDLOSS_ADD_WEIGHT_GRADIENT | SHARDLOSS_ADD_BIAS_GRADIENT;
    const shardloss_linear *given = &layer->given;
    const sl_group *group = &layer->call.context->group;
    const char *fault = NULL;
    if (!given->hidden || !given->weight)
        fault = "the layer needs hidden states and a weight";
    else if (given->bias_gradient && !given->bias)
        fault = "there is a bias_gradient, but no bias";
    else if (problem->logits || problem->soft_targets || problem->teacher)
        fault = "the fused output layer's problem takes no logits, soft targets or teacher";
    else if (given->add & ~all_flags)
        fault = "add has bits that are no SHARDLOSS_ADD_ flag";
    else if (given->chunk_rows < 0)
        fault = "chunk_rows must not be negative";
    else if (given->hidden_gradient && group->ranks > 1 && !group->has_mpi &&
             !group->collective.sum)
        fault = "the hidden states' gradient needs a collective that has a sum";
    return !fault || sl_invalid(layer->call.error, "%s", fault);
}

static bool read_tensors(sl_layer *layer) {
    static const char *const names[SL_LAYER_TENSORS] = {
        "hidden", "weight", "bias", "hidden_gradient", "weight_gradient", "bias_gradient"};
    const shardloss_linear *l = &layer->given;
    const DLTensor *given[SL_LAYER_TENSORS] = {
        l->hidden, l->weight, l->bias, l->hidden_gradient, l->weight_gradient, l->bias_gradient};
    const sl_device *device = &layer->call.context->device;
    sl_error *error = layer->call.error;
    for (int i = 0; i < SL_LAYER_TENSORS; i++) {
        sl_tensor *tensor = &layer->tensors[i].given;
        if (!sl_tensor_read(device, given[i], names[i], tensor, error))
            return false;
        if (given[i] && (!sl_tensor_is_float(tensor) || tensor->type.bits > 32))
            return sl_invalid(error, "%s: the type must be f32, bf16 or f16", names[i]);
        layer->backward |= given[i] && i >= SL_HIDDEN_GRADIENT;
    }
    return sl_tensor_read(device, l->top_classes, "top_classes", &layer->top_classes, error);
}

static bool check_shapes(sl_layer *layer) {
    const sl_tensor *hidden = &layer->tensors[SL_HIDDEN].given;
    const sl_tensor *weight = &layer->tensors[SL_WEIGHT].given;
    const sl_tensor *bias = &layer->tensors[SL_BIAS].given;
    sl_error *error = layer->call.error;
    layer->features = hidden->axes ? hidden->shape[hidden->axes - 1] : 0;
    if (layer->features < 1 || weight->axes != 2 || weight->shape[1] != layer->features)
        return sl_invalid(error,
                          "hidden of shape %s and weight of shape %s are not [rows..., H] and "
                          "[classes, H], with H above 0",
                          sl_shape_of(hidden).text, sl_shape_of(weight).text);
    if (!sl_same_type(hidden, weight))
        return sl_invalid(error, "the weight's type differs from the hidden states'");
    if (bias->name && (bias->axes != 1 || bias->shape[0] != weight->shape[0]))
        return sl_invalid(error, "bias: shape %s does not match the weight's %" PRId64 " classes",
                          sl_shape_of(bias).text, weight->shape[0]);
    for (int i = SL_HIDDEN_GRADIENT; i < SL_LAYER_TENSORS; i++) {
        const sl_tensor *gradient = &layer->tensors[i].given;
        const sl_tensor *of = &layer->tensors[i - SL_HIDDEN_GRADIENT].given;
        if (gradient->name && !sl_same_shape(gradient, of))
            return sl_invalid(error, "%s: shape %s differs from %s's %s", gradient->name,
                              sl_shape_of(gradient).text, of->name, sl_shape_of(of).text);
    }
    return true;
}

/* Logits of the right shape, whose elements are all one number that nothing reads. */
static bool check_loss(sl_layer *layer, shardloss_problem problem) {
    static float nothing;
    static int64_t strides[SL_MOST_AXES];
    const sl_tensor *hidden = &layer->tensors[SL_HIDDEN].given;
    int64_t shape[SL_MOST_AXES];
    memcpy(shape, hidden->shape, sizeof shape);
    shape[hidden->axes - 1] = layer->tensors[SL_WEIGHT].given.shape[0];
    DLTensor logits = {&nothing, {kDLCPU, 0}, hidden->axes, {kDLFloat, 32, 1}, shape, strides, 0};
    problem.logits = &logits;
    problem.axis = -1;
    sl_call *call = &layer->call;
    call->request.problem = &problem;
    bool ok = sl_check_request(call);
    call->request.problem = NULL;
    call->problem.logits = NULL;
    return ok && (!call->results.saved ||
                  sl_invalid(call->error, "the fused output layer saves no records"));
}

static bool check_overlap(const sl_layer *layer) {
    enum { ALL = SL_LAYER_TENSORS + SL_LISTS + 1 };
    const sl_tensor *all[ALL];
    bool is_output[ALL];
    for (int i = 0; i < ALL; i++) {
        int list = i - SL_LAYER_TENSORS;
        all[i] = list < 0          ? &layer->tensors[i].given
                 : list < SL_LISTS ? &layer->call.lists[list]
                                   : &layer->top_classes;
        is_output[i] = list < 0 ? i >= SL_HIDDEN_GRADIENT : list >= SL_ROW_LOSS;
    }
    for (int i = 0; i < ALL; i++) {
        for (int other = 0; is_output[i] && other < ALL; other++)
            if (other != i && sl_may_overlap(all[i], all[other]))
                return sl_invalid(layer->call.error, "%s overlaps %s", all[i]->name,
                                  all[other]->name);
        if (is_output[i] && !sl_tensor_check_writable(all[i], layer->call.error))
            return false;
    }
    return true;
}

static bool check_top_classes(sl_layer *layer) {
    const sl_call *call = &layer->call;
    const sl_tensor *top = &layer->top_classes;
    if (!top->name)
        return true;
    layer->k = top->axes ? top->shape[top->axes - 1] : 0;
    if (layer->k < 1 || layer->k > call->vocabulary || !sl_is_per_row(call, top, top->axes - 1))
        return sl_invalid(call->error,
                          "top_classes: shape %s is not the rows' with one more axis of 1 to "
                          "%" PRId64 " classes",
                          sl_shape_of(top).text, call->vocabulary);
    return sl_check_list_output(call, top, true);
}

static uint64_t options_hash(const sl_layer *layer) {
    DLDataType type = layer->tensors[SL_HIDDEN].given.type;
    const int64_t options[] = {layer->features,
                               type.code,
                               type.bits,
                               layer->k,
                               layer->backward,
                               sl_layer_has(layer, SL_HIDDEN_GRADIENT),
                               layer->given.chunk_rows};
    return sl_hash(0, options, sizeof options);
}

static bool check_alone(sl_layer *layer, const shardloss_linear *given,
                        const shardloss_problem *given_problem) {
    sl_error *error = layer->call.error;
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    layer->given = (shardloss_linear)SHARDLOSS_LINEAR_INIT;
    return sl_read_struct(&layer->given, sizeof layer->given, given, "shardloss_linear", error) &&
           sl_read_struct(&problem, sizeof problem, given_problem, "shardloss_problem", error) &&
           check_options(layer, &problem) && read_tensors(layer) && check_shapes(layer) &&
           check_loss(layer, problem) && check_overlap(layer);
}

/* Beside the products, messages cost nothing, so the shards' widths are learnt at every call. */
bool sl_layer_check(sl_layer *layer, const shardloss_linear *given,
                    const shardloss_problem *problem) {
    sl_call *call = &layer->call;
    if (!sl_failed(call))
        check_alone(layer, given, problem);
    if (!sl_agree_on_error(call->context) || !sl_learn_widths(call))
        return false;
    sl_agreement agreement = sl_agreement_for(call->context);
    if (sl_place_shard(call) && sl_check_targets(call) && check_top_classes(layer) &&
        sl_gather_active(layer) && sl_reserve_products(layer)) {
        call->request.extra_options = options_hash(layer);
        sl_state_call(call, &agreement);
        agreement.tile_rows = layer->chunks; /* the largest wish wins */
    }
    bool agreed = sl_agree(&call->context->group, &agreement, NULL, call->error);
    layer->chunks = agreement.tile_rows;
    return agreed;
}
