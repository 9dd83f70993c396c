/* The loss and its gradient, with 1000 classes split over the ranks.
 *
 *     cc loss.c $(pkg-config --cflags --libs shardloss) && mpirun -np 2 ./a.out */
#include <stdio.h>

#include <shardloss.h>

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);

    /* Four rows. This rank holds shape[1] of the classes, and every label. */
    static float x[4 * 1000];
    int64_t y[] = {3, 141, 592, 653}, shape[] = {4, 0}, start;
    shardloss_even_shard(1000, rank, ranks, &start, &shape[1]);
    DLTensor logits = {x, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
    DLTensor labels = {y, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, shape, NULL, 0};

    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.comm = &comm;
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.logits = &logits;
    problem.labels = &labels;
    problem.start = start;
    problem.vocab_size = 1000;
    shardloss_results results = SHARDLOSS_RESULTS_INIT;

    shardloss_context *context;
    shardloss_status status = shardloss_context_create(&config, &context);
    if (status == SHARDLOSS_OK) /* the gradient overwrites the logits */
        status = shardloss_loss_grad(context, &problem, NULL, &results, &logits);
    if (status != SHARDLOSS_OK)
        fprintf(stderr, "%s\n", shardloss_message(context));
    else if (rank == 0)
        printf("loss %.4f\n", results.loss);
    shardloss_context_destroy(context);
    MPI_Finalize();
    return status != SHARDLOSS_OK;
}
