/* Routes each row from one of two heads into the loss, and logs a step's losses while the next one
 * runs. The 1000 classes are split over the ranks.
 *
 *     cc two_heads.c $(pkg-config --cflags --libs shardloss OpenCL) && mpirun -np 2 ./a.out */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <shardloss.h>

enum { ROWS = 4, CLASSES = 1000, STEPS = 3 };

static shardloss_context *context;
static shardloss_info info = SHARDLOSS_INFO_INIT;

static void check(shardloss_status status, const shardloss_event *event) {
    if (status == SHARDLOSS_OK)
        return;
    fprintf(stderr, "%s\n", event ? shardloss_event_message(event) : shardloss_message(context));
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void finish(shardloss_event *event) {
    check(shardloss_event_wait(event), event);
    shardloss_event_release(event);
}

static DLTensor on_host(void *data, DLDataTypeCode code, int axes, int64_t *shape) {
    return (DLTensor){data, {kDLCPU, 0}, axes, {code, 32, 1}, shape, NULL, 0};
}

static DLTensor on_device(int axes, int64_t *shape) {
    cl_context owner = NULL;
    clGetCommandQueueInfo(info.queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &owner, NULL);
    size_t bytes = sizeof(float) * ROWS * (axes == 2 ? shape[1] : 1);
    cl_mem memory = clCreateBuffer(owner, CL_MEM_READ_WRITE, bytes, NULL, NULL);
    return (DLTensor){memory, {kDLOpenCL, 0}, axes, {kDLFloat, 32, 1}, shape, NULL, 0};
}

static void print_losses(int step, const float *losses, shardloss_event *arrival) {
    finish(arrival);
    if (info.rank == 0)
        printf("step %d: %.4f %.4f %.4f %.4f\n", step, losses[0], losses[1], losses[2], losses[3]);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm comm = MPI_COMM_WORLD;
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.comm = &comm;
    check(shardloss_context_create(&config, &context), NULL);
    check(shardloss_context_info(context, &info), NULL);

    int64_t shape[] = {ROWS, 0}, start = 0;
    shardloss_even_shard(CLASSES, info.rank, info.ranks, &start, &shape[1]);
    DLTensor heads[] = {on_device(2, shape), on_device(2, shape)};
    DLTensor gradients[] = {on_device(2, shape), on_device(2, shape)};
    DLTensor logits = on_device(2, shape), losses = on_device(1, shape);

    /* The first head finds every class as likely, and the second only the first hundred. */
    static float values[ROWS * CLASSES];
    for (int64_t i = 0; i < ROWS * shape[1]; i++)
        values[i] = start + i % shape[1] < 100 ? 0 : -INFINITY;
    DLTensor second = on_host(values, kDLFloat, 2, shape);
    check(shardloss_zero(context, &heads[0], NULL), NULL);
    check(shardloss_upload(context, &second, &heads[1], NULL), NULL);

    int32_t classes[ROWS] = {3, 14, 15, 92}, routes[ROWS];
    DLTensor labels = on_host(classes, kDLInt, 1, shape), index = on_host(routes, kDLInt, 1, shape);
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.logits = &logits;
    problem.labels = &labels;
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    results.row_loss = &losses;

    float logged[ROWS];
    DLTensor log = on_host(logged, kDLFloat, 1, shape);
    shardloss_event *routed = NULL, *returned = NULL, *arrival = NULL;
    for (int step = 0; step < STEPS; step++) {
        for (int row = 0; row < ROWS; row++)
            routes[row] = (row + step) % 2;
        const DLTensor *inputs[] = {&heads[0], &heads[1]};
        DLTensor *outputs[] = {&gradients[0], &gradients[1]};
        check(shardloss_multiplex(context, inputs, 2, &index, &logits, &routed), NULL);
        check(shardloss_loss_grad(context, &problem, NULL, &results, &logits), NULL);
        finish(routed); /* it is done by now */
        if (step > 0) { /* and so is the step before */
            finish(returned);
            print_losses(step - 1, logged, arrival);
        }
        check(shardloss_multiplex_grad(context, &logits, &index, outputs, 2, &returned), NULL);
        check(shardloss_readback(context, &losses, &log, &arrival), NULL);
    }
    finish(returned);
    print_losses(STEPS - 1, logged, arrival);

    DLTensor all[] = {heads[0], heads[1], gradients[0], gradients[1], logits, losses};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        clReleaseMemObject(all[i].data);
    shardloss_context_destroy(context);
    MPI_Finalize();
    return 0;
}
