#include "cli/commands.h"
#include "cli/options.h"
#include "cli/ranks.h"

bool info_command(struct job *job, int argc, char **argv) {
    bool json = false;
    const struct option_spec specs[] = {
        {"json", NULL, "print an array, with an object a rank", .flag = &json},
    };
    shardloss_context *context = NULL;
    json_t *ranks = NULL;
    bool ok =
        options_parse(job, argc, argv, "Show each rank's host, binding, device and kernel shape.",
                      specs, sizeof specs / sizeof *specs) &&
        job_context(job, MPI_COMM_WORLD, &context) && ranks_describe(job, context, &ranks);
    if (ranks && json)
        json_print_line(stdout, json_incref(ranks));
    else if (ranks)
        ranks_print(ranks, "");
    json_decref(ranks);
    shardloss_context_destroy(context);
    return ok;
}
