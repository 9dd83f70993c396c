#include "train/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/json.h"
#include "files/file.h"

enum { USUAL_STEPS_A_LINE = 20 };

/* The bytes up to the first line that is unfinished, or is of a later step. Notes the last
 * validation among them. */
static off_t length_up_to(struct log *log, int64_t last_step) {
    off_t length = 0;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, log->metrics)) > 0; length += size) {
        json_t *object = json_loads(line, 0, NULL);
        int64_t step = json_integer_value(json_object_get(object, "step"));
        bool is_validation = json_object_get(object, "validation_loss");
        json_decref(object);
        if (step > last_step || line[size - 1] != '\n')
            break;
        if (is_validation)
            log->validation_in_file = step;
    }
    free(line);
    return length;
}

bool log_open(struct log *log, const struct job *job, const struct train_settings *settings,
              int64_t done, struct failure *failure) {
    *log = (struct log){settings, .prints = job->rank == 0 && !settings->json,
                        .validation_in_file = -1,
                        .progress = progress_start(job, done, settings->steps)};
    if (job->rank != 0 || !settings->metrics)
        return true;
    struct stat status;
    bool continues = done > 0 && stat(settings->metrics, &status) == 0 && S_ISREG(status.st_mode);
    log->metrics = fopen(settings->metrics, continues ? "r+e" : "we");
    if (!log->metrics)
        return file_error(settings->metrics, "open", failure);
    return !continues ||
           (ftruncate(fileno(log->metrics), length_up_to(log, done)) == 0 &&
            fseek(log->metrics, 0, SEEK_END) == 0) ||
           file_error(settings->metrics, "write", failure);
}

bool log_has_validation(const struct log *log, const struct job *job, int64_t step) {
    int has = log->validation_in_file == step;
    WITH_DEADLINE(job, "the check of the metrics", MPI_Bcast(&has, 1, MPI_INT, 0, MPI_COMM_WORLD));
    return has;
}

void log_close(struct log *log) {
    progress_clear(&log->progress);
    if (log->metrics)
        fclose(log->metrics);
}

void log_line(struct log *log, const char *format, ...) {
    if (!log->prints)
        return;
    progress_clear(&log->progress);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

/* Releases the object. */
static bool write_metrics(struct log *log, json_t *object, struct failure *failure) {
    json_print_line(log->metrics, object);
    return (fflush(log->metrics) == 0 && !ferror(log->metrics)) ||
           file_error(log->settings->metrics, "write", failure);
}

double log_rows_per_second(const struct log *log) {
    return log->steps ? (double)(log->steps * log->settings->batch) / log->seconds : 0;
}

bool log_step(struct log *log, int64_t step, double loss, double seconds, struct failure *failure) {
    const struct train_settings *settings = log->settings;
    log->steps++;
    log->seconds += seconds;
    double rate = log_rows_per_second(log), lr = train_learning_rate(settings, step);
    progress_show(&log->progress, step, "step %" PRId64 "  loss %.4f  %.0f rows/s", step, loss,
                  rate);
    int64_t every = settings->log_every ? settings->log_every : USUAL_STEPS_A_LINE;
    if ((settings->log_every || !log->progress.on_terminal) &&
        (log->steps == 1 || step % every == 0))
        log_line(log, "step %" PRId64 "/%" PRId64 "  loss %.4f  lr %.3g  %.0f rows/s  %.0f s left",
                 step, settings->steps, loss, lr, rate,
                 log->seconds / (double)log->steps * (double)(settings->steps - step));
    return !log->metrics ||
           write_metrics(log,
                         json_pack("{sI sf sf sf}", "step", (json_int_t)step, "loss", loss, "lr",
                                   lr, "rows_per_second", (double)settings->batch / seconds),
                         failure);
}

void validation_put(json_t *object, const struct validation *result) {
    json_put_number(object, "validation_loss", result->loss);
    json_put_number(object, "top1", result->top1);
    json_put_number(object, "top5", result->top5);
}

bool log_validation(struct log *log, int64_t step, const struct validation *result,
                    struct failure *failure) {
    log_line(log, "step %" PRId64 "  validation loss %.4f  top-1 %.2f%%  top-5 %.2f%%", step,
             result->loss, 100 * result->top1, 100 * result->top5);
    if (!log->metrics || step == log->validation_in_file)
        return true;
    json_t *object = json_pack("{sI}", "step", (json_int_t)step);
    validation_put(object, result);
    return write_metrics(log, object, failure);
}
