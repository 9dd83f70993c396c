#include "cli/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* mpirun gives each rank a pipe for stderr, and copies that to its own. */
static bool launcher_on_terminal(void) {
    struct stat status;
    char link[64], target[64] = "";
    snprintf(link, sizeof link, "/proc/%d/fd/2", getppid());
    return getenv("OMPI_COMM_WORLD_RANK") && fstat(STDERR_FILENO, &status) == 0 &&
           S_ISFIFO(status.st_mode) && readlink(link, target, sizeof target - 1) > 0 &&
           (strstr(target, "/dev/pts/") == target || strstr(target, "/dev/tty") == target);
}

struct progress progress_start(const struct job *job, int64_t first, int64_t total) {
    bool on_terminal = job->rank == 0 && (isatty(STDERR_FILENO) || launcher_on_terminal());
    return (struct progress){on_terminal, .first = first, .total = total, .started = seconds_now()};
}

/* A line that wraps cannot be redrawn. */
static int line_width(void) {
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    return (size.ws_col > 0 ? size.ws_col : 80) - 1;
}

void progress_show(struct progress *progress, int64_t done, const char *format, ...) {
    static const char bar[] = "################";
    enum { BAR = sizeof bar - 1 };
    double now = seconds_now();
    if (!progress->on_terminal || done <= progress->first || now - progress->drawn < 0.1)
        return;
    progress->drawn = now;
    progress->visible = true;

    double share = (double)done / (double)progress->total;
    long left = (long)((now - progress->started) * (double)(progress->total - done) /
                       (double)(done - progress->first));
    char line[256];
    int length =
        snprintf(line, sizeof line, "[%-*.*s] %3.0f%%  %ld:%02ld:%02ld left  ", BAR,
                 (int)(share * BAR), bar, 100 * share, left / 3600, left / 60 % 60, left % 60);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\r%.*s\033[K", line_width(), line);
}

void progress_clear(struct progress *progress) {
    if (progress->visible)
        fputs("\r\033[K", stderr);
    progress->visible = false;
}
