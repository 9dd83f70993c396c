#include <stdio.h>
#include <string.h>

#include "cli/commands.h"

static const struct command {
    const char *name;
    bool (*run)(struct job *job, int argc, char **argv);
    const char *summary;
} commands[] = {
    {"loss", loss_command, "compute the loss, gradient or softmax of saved logits"},
    {"train", train_command, "train a classifier over very many classes"},
    {"bench", bench_command, "time operations against the memory floor, and check them"},
    {"info", info_command, "show each rank's host, device, cores and kernel shape"},
};
enum { COMMANDS = sizeof commands / sizeof *commands };

static void print_help(void) {
    puts("Usage: [mpirun -np N] shardloss SUBCOMMAND [OPTION]...\n"
         "Softmax cross-entropy with the classes sharded over ranks.\n\n"
         "Subcommands (each has --help):");
    for (int i = 0; i < COMMANDS; i++)
        printf("  %-7s %s\n", commands[i].name, commands[i].summary);
    puts("\nEnvironment:\n"
         "  SHARDLOSS_DEVICE        cpu, gpu, an index, or part of a device's name\n"
         "  SHARDLOSS_KERNEL_SHAPE  cpu or gpu (default: by the device's type)\n"
         "  SHARDLOSS_TIMEOUT       seconds that a rank waits for the others (default 600)\n"
         "  SHARDLOSS_DEBUG         if set, log each kernel build on stderr\n\n"
         "Exit status: 0 on success, 2 for a wrong call or bad input, 1 for any other failure.");
}

static bool dispatch(struct job *job, int argc, char **argv) {
    if (argc < 1)
        return REFUSE(&job->failure, "name a subcommand (see 'shardloss --help')");
    for (int i = 0; i < COMMANDS; i++)
        if (strcmp(argv[0], commands[i].name) == 0)
            return commands[i].run(job, argc, argv);

    bool help = strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0;
    if (!help && strcmp(argv[0], "--version") != 0)
        return REFUSE(&job->failure, "unknown subcommand '%s' (see 'shardloss --help')", argv[0]);
    if (job->rank == 0 && help)
        print_help();
    else if (job->rank == 0)
        printf("shardloss %s\n", shardloss_version());
    return true;
}

int main(int argc, char **argv) {
    struct job job;
    bool ok = job_agree(&job, job_start(&job)) && dispatch(&job, argc - 1, argv + 1);
    return job_finish(&job, ok);
}
