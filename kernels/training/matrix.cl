/* The kernels around matrix_runs.h. A group takes a piece of a row, and each member one run. */

#define EACH_RUN(job, row, column)                                                                 \
    for (long across = (job.columns + RUN * GROUP - 1) / (RUN * GROUP), piece = group_id(), row,   \
              column;                                                                              \
         piece < job.rows * across; piece += group_count())                                        \
        if (row = piece / across, column = (piece - row * across) * RUN * GROUP + member_id(),     \
            column < job.columns)

KERNEL convert(convert_job job, GLOBAL uchar *from, GLOBAL uchar *row_factors,
               GLOBAL uchar *column_factors, GLOBAL uchar *plus, GLOBAL uchar *to,
               GLOBAL uchar *rest, GLOBAL uchar *picks) {
    GLOBAL uchar *buffers[] = {from, row_factors, column_factors, plus, to, rest, picks};
    EACH_RUN(job, row, column) convert_run(&job, buffers, row, column);
}

KERNEL_WITHIN(64)
adamw(adamw_job job, GLOBAL uchar *parameter, GLOBAL uchar *gradient, GLOBAL uchar *first,
      GLOBAL uchar *second, GLOBAL uchar *picks) {
    GLOBAL uchar *buffers[] = {parameter, gradient, first, second, picks};
    EACH_RUN(job, row, column) adamw_run(&job, buffers, row, column);
}

KERNEL measure(measure_job job, GLOBAL uchar *vectors, GLOBAL uchar *gradient,
               GLOBAL uchar *factors, GLOBAL uchar *multiples) {
    SHARED float parts[GROUP];
    GLOBAL uchar *buffers[] = {vectors, gradient, factors, multiples};
    int me = member_id();
    for (long row = group_id(); row < job.rows; row += group_count()) {
        parts[me] = dot_part(&job, buffers, row, me);
        for (int distance = GROUP / 2; distance > 0; distance /= 2) {
            group_barrier();
            if (me < distance)
                parts[me] += parts[me + distance];
        }
        if (me == 0)
            finish_measure(&job, buffers, row, parts[0]);
        group_barrier();
    }
}

/* Leaves each row's own number in a list of picks, or -1 if it is ignored or the call is faulty. */
KERNEL pick_live_rows(live_job job, GLOBAL uchar *workspace) {
    GLOBAL long *picks = AT(long, workspace, job.picks);
    bool is_faulty = job.rows > 0 && *AT(long, workspace, job.fault) != 0;
    for (long row = group_id() * GROUP + member_id(); row < job.rows;
         row += group_count() * GROUP) {
        bool is_ignored = job.active >= 0 && AT(float, workspace, job.active)[row] == 0;
        picks[row] = is_ignored || is_faulty ? -1 : row;
    }
}

KERNEL fill_words(fill_job job, GLOBAL uchar *buffer) {
    for (long i = group_id() * GROUP + member_id(); i < job.count; i += group_count() * GROUP)
        AT(long, buffer, job.offset)[i] = job.word;
}
