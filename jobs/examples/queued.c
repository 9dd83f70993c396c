/* A training step that never waits for the device, with 1000 classes split over the ranks.
 *
 *     cc queued.c $(pkg-config --cflags --libs shardloss) && mpirun -np 2 ./a.out */
#include <stdio.h>
#include <stdlib.h>

#include <shardloss.h>

enum { ROWS = 4, CLASSES = 1000 };

static shardloss_context *context;

static void must(shardloss_status status) {
    if (status != SHARDLOSS_OK) {
        fprintf(stderr, "%s\n", shardloss_message(context));
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static DLTensor on_device(DLDataType type, int axes, int64_t *shape) {
    DLTensor tensor = {.ndim = axes, .dtype = type, .shape = shape};
    size_t bytes = type.bits / 8;
    for (int axis = 0; axis < axes; axis++)
        bytes *= shape[axis];
    must(shardloss_allocate(context, bytes, &tensor));
    return tensor;
}

static DLTensor on_host(const DLTensor *model, void *data) {
    return (DLTensor){data, {kDLCPU, 0}, model->ndim, model->dtype, model->shape, NULL, 0};
}

/* A trainer would enqueue its own collective here, such as NCCL's. This one goes through the host.
 */
static void allgather(const DLTensor *mine, DLTensor *all) {
    int bytes = (int)mine->shape[0];
    DLTensor part = on_host(mine, malloc(bytes)), whole = on_host(all, malloc(all->shape[0]));
    must(shardloss_readback(context, mine, &part, NULL));
    MPI_Allgather(part.data, bytes, MPI_BYTE, whole.data, bytes, MPI_BYTE, MPI_COMM_WORLD);
    must(shardloss_upload(context, &whole, all, NULL));
    free(part.data);
    free(whole.data);
}

static void train_step(DLTensor *logits, const DLTensor *labels, DLTensor *loss, int ranks) {
    const DLDataType byte = {kDLUInt, 8, 1};
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.logits = logits;
    problem.labels = labels;
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    results.reduced_loss = loss;

    shardloss_steps steps = SHARDLOSS_STEPS_INIT;
    must(shardloss_size_steps(context, &problem, &results, &steps));
    int64_t sizes[] = {steps.message_bytes, steps.message_bytes * ranks, steps.saved_bytes};
    DLTensor message = on_device(byte, 1, &sizes[0]), messages = on_device(byte, 1, &sizes[1]);
    DLTensor saved = on_device(byte, 1, &sizes[2]);
    steps.message = &message;
    steps.messages = &messages;
    steps.saved = &saved;

    do {
        must(shardloss_scan(context, &problem, &results, &steps));
        allgather(&message, &messages);
        must(shardloss_finish(context, &problem, &results, &steps));
    } while (steps.again);
    must(shardloss_emit(context, &problem, NULL, &steps, logits)); /* the gradient, in place */

    shardloss_free(context, &message);
    shardloss_free(context, &messages);
    shardloss_free(context, &saved);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.comm = &comm;
    must(shardloss_context_create(&config, &context));

    const DLDataType f32 = {kDLFloat, 32, 1}, i64 = {kDLInt, 64, 1};
    int64_t y[ROWS] = {3, 141, 592, 653}, shape[] = {ROWS, 0}, start;
    shardloss_even_shard(CLASSES, rank, ranks, &start, &shape[1]);
    DLTensor logits = on_device(f32, 2, shape), labels = on_device(i64, 1, shape);
    DLTensor loss = on_device(f32, 0, shape), given = on_host(&labels, y);
    must(shardloss_zero(context, &logits, NULL));
    must(shardloss_upload(context, &given, &labels, NULL));

    train_step(&logits, &labels, &loss, ranks);

    /* Only now does anything wait. */
    static float gradient[ROWS * CLASSES], value;
    DLTensor gradient_here = on_host(&logits, gradient), loss_here = on_host(&loss, &value);
    must(shardloss_check(context));
    must(shardloss_readback(context, &loss, &loss_here, NULL));
    must(shardloss_readback(context, &logits, &gradient_here, NULL));
    if (rank == 0)
        printf("loss %.4f, gradient at the first label %.5f\n", value, gradient[y[0]]);
    shardloss_free(context, &logits);
    shardloss_free(context, &labels);
    shardloss_free(context, &loss);
    shardloss_context_destroy(context);
    MPI_Finalize();
    return 0;
}
