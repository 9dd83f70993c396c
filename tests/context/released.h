/* The structs of release 0.1.0, and some of its calls. Never change this file. */
#ifndef TESTS_RELEASED_H
#define TESTS_RELEASED_H

#include <stddef.h>
#include <stdint.h>

#include <dlpack/dlpack.h>
#include <mpi.h>

typedef enum shardloss_status {
    SHARDLOSS_OK = 0,
    SHARDLOSS_INVALID_ARGUMENT = 1,
    SHARDLOSS_OUT_OF_MEMORY = 2,
    SHARDLOSS_DEVICE_ERROR = 3,
    SHARDLOSS_COLLECTIVE_ERROR = 4,
    SHARDLOSS_TIMEOUT = 5
} shardloss_status;

typedef struct shardloss_context shardloss_context;

typedef struct shardloss_collective {
    size_t size;
    int rank;
    int ranks;
    void *user;
    shardloss_status (*allgather)(void *user, const void *mine, void *all, size_t bytes);
    shardloss_status (*sum)(void *user, float *values, size_t count);
} shardloss_collective;

#define SHARDLOSS_COLLECTIVE_INIT                                                                  \
    { sizeof(shardloss_collective), 0, 1, NULL, NULL, NULL }

typedef enum shardloss_kernel_shape {
    SHARDLOSS_SHAPE_AUTO = 0,
    SHARDLOSS_SHAPE_CPU = 1,
    SHARDLOSS_SHAPE_GPU = 2
} shardloss_kernel_shape;

typedef struct shardloss_config {
    size_t size;
    const MPI_Comm *comm;
    const shardloss_collective *collective;
    void *queue;
    double timeout;
    double latency;
    int threads;
    shardloss_kernel_shape kernel_shape;
    int separate_memory;
} shardloss_config;

#define SHARDLOSS_CONFIG_INIT                                                                      \
    { sizeof(shardloss_config), NULL, NULL, NULL, 0, 0, 0, SHARDLOSS_SHAPE_AUTO, 0 }

shardloss_status shardloss_context_create(const shardloss_config *config,
                                          shardloss_context **context);

void shardloss_context_destroy(shardloss_context *context);

const char *shardloss_message(const shardloss_context *context);

typedef struct shardloss_info {
    size_t size;
    int rank;
    int ranks;
    int cores;
    int threads;
    int is_gpu;
    int shares_host_memory;
    shardloss_kernel_shape kernel_shape;
    const char *host;
    const char *platform;
    const char *device;
    void *queue;
    uint64_t buffer_limit;
    double latency;
    int64_t messages;
    double scan_seconds;
    double combine_seconds;
    double emit_seconds;
} shardloss_info;

#define SHARDLOSS_INFO_INIT                                                                        \
    {                                                                                              \
        sizeof(shardloss_info), 0, 0, 0, 0, 0, 0, SHARDLOSS_SHAPE_AUTO, NULL, NULL, NULL, NULL, 0, \
            0, 0, 0, 0, 0                                                                          \
    }

shardloss_status shardloss_context_info(const shardloss_context *context, shardloss_info *info);

typedef enum shardloss_reduction { SHARDLOSS_MEAN = 0, SHARDLOSS_SUM = 1 } shardloss_reduction;

typedef enum shardloss_divergence {
    SHARDLOSS_FORWARD_KL = 0,
    SHARDLOSS_REVERSE_KL = 1
} shardloss_divergence;

typedef enum shardloss_content {
    SHARDLOSS_LOGITS = 0,
    SHARDLOSS_SOFTMAX = 1,
    SHARDLOSS_LOG_SOFTMAX = 2
} shardloss_content;

#define SHARDLOSS_RANK_ORDER (-1)

typedef struct shardloss_problem {
    size_t size;
    const DLTensor *logits;
    int axis;
    shardloss_content content;
    int64_t start;
    int64_t vocab_size;
    const DLTensor *labels;
    const DLTensor *label_weights;
    const DLTensor *soft_targets;
    const DLTensor *teacher;
    int64_t ignore_index;
    shardloss_divergence divergence;
    shardloss_reduction reduction;
    double denominator;
    const DLTensor *class_weights;
    const DLTensor *row_weights;
    double label_smoothing;
    double z_loss;
    double logit_scale;
    double softcap;
    double temperature;
    int smoothing_spares_label;
} shardloss_problem;

#define SHARDLOSS_PROBLEM_INIT                                                                     \
    {                                                                                              \
        sizeof(shardloss_problem), NULL, -1, SHARDLOSS_LOGITS, SHARDLOSS_RANK_ORDER, 0, NULL,      \
            NULL, NULL, NULL, -100, SHARDLOSS_FORWARD_KL, SHARDLOSS_MEAN, 0, NULL, NULL, 0, 0, 1,  \
            0, 1, 0                                                                                \
    }

typedef struct shardloss_results {
    size_t size;
    DLTensor *row_loss;
    DLTensor *row_z_loss;
    DLTensor *log_probs;
    DLTensor *entropy;
    DLTensor *lse;
    DLTensor *argmax;
    void *saved;
    size_t saved_size;
    int want_accuracy;
    double loss;
    double z_loss;
    double sum;
    double denominator;
    int64_t count;
    int64_t correct;
} shardloss_results;

#define SHARDLOSS_RESULTS_INIT                                                                     \
    { sizeof(shardloss_results), NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0 }

typedef struct shardloss_upstream {
    size_t size;
    double loss;
    const DLTensor *row_loss;
    const DLTensor *log_probs;
    const DLTensor *entropy;
    const DLTensor *lse;
} shardloss_upstream;

#define SHARDLOSS_UPSTREAM_INIT                                                                    \
    { sizeof(shardloss_upstream), 1, NULL, NULL, NULL, NULL }

shardloss_status shardloss_loss_grad(shardloss_context *context, const shardloss_problem *problem,
                                     const shardloss_upstream *upstream, shardloss_results *results,
                                     DLTensor *gradient);

typedef struct shardloss_linear {
    size_t size;
    const DLTensor *hidden;
    const DLTensor *weight;
    const DLTensor *bias;
    DLTensor *hidden_gradient;
    DLTensor *weight_gradient;
    DLTensor *bias_gradient;
    int add;
    DLTensor *top_classes;
    int64_t chunk_rows;
} shardloss_linear;

#define SHARDLOSS_LINEAR_INIT                                                                      \
    { sizeof(shardloss_linear), NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0 }

shardloss_status shardloss_linear_loss(shardloss_context *context, const shardloss_linear *layer,
                                       const shardloss_problem *problem,
                                       const shardloss_upstream *upstream,
                                       shardloss_results *results);

typedef struct shardloss_adamw {
    size_t size;
    int64_t step;
    double learning_rate;
    double beta1;
    double beta2;
    double epsilon;
    double weight_decay;
} shardloss_adamw;

#define SHARDLOSS_ADAMW_INIT                                                                       \
    { sizeof(shardloss_adamw), 1, 1e-3, 0.9, 0.999, 1e-8, 1e-2 }

shardloss_status shardloss_adamw_step(shardloss_context *context, const shardloss_adamw *settings,
                                      DLTensor *parameter, const DLTensor *gradient,
                                      DLTensor *first_moment, DLTensor *second_moment);

#endif
