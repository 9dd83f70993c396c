/* Copies, widens or clears a strided tensor, run by run. Follows the files on runs. */

KERNEL copy(copy_job job, source from, target to) {
    from = AT(const uchar, from, job.from_offset);
    to = AT(uchar, to, job.to_offset);
    EACH_PIECE(p, job.runs) {
        offsets at = offsets_at(&job, 1, p.row);
        move_piece(to + at.to + p.first * job.to_steps[0], job.to_steps[0],
                   from ? from + at.from + p.first * job.from_steps[0] : 0, job.from_steps[0],
                   job.runs, p);
    }
    drain_stores();
}
