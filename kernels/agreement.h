/* What the ranks must have in common, and what can be wrong with a call although each rank's host
 * accepted it. The kernels and the host both compile this, after job.h and with an INLINE. */
#ifndef SL_KERNELS_AGREEMENT_H
#define SL_KERNELS_AGREEMENT_H

enum {
    SAME_OPERATION,
    SAME_ROWS,
    SAME_TYPE,
    SAME_ORDER,  /* whether shards follow rank order */
    SAME_WIDTHS, /* those that a rank believes the shards to have; the rest may depend on them */
    SAME_VOCABULARY,
    SAME_OPTIONS,
    SAME_LABELS,
    SAME_WEIGHTS,
    SAMES
};

/* The comments say what a fault's three details are. A number is given as the bits of a float. */
enum {
    FAULT_NONE,
    FAULT_LABEL,         /* row, label, vocabulary */
    FAULT_CLASS_WEIGHT,  /* class, weight */
    FAULT_TEMPERATURE,   /* row, temperature */
    FAULT_TOTAL_WEIGHT,  /* none */
    FAULT_VOCABULARY,    /* vocabulary */
    FAULT_WEIGHT_COUNT,  /* class weights, vocabulary */
    FAULT_K,             /* k, vocabulary */
    FAULT_DISAGREEMENT,  /* one of SAME_, its least, its most */
    FAULT_COVER,         /* vocabulary */
    FAULT_UNPLACED,      /* ranks that had no belief about the widths */
    FAULT_SAVED_PROBLEM, /* none */
    FAULT_SAVED_ENTROPY  /* none */
};

typedef struct {
    job_int code;
    job_int rank; /* the lowest that has it, or -1 if all have a fault */
    job_int details[3];
} job_fault;

/* One rank's statement, or several merged. */
typedef struct {
    job_word least[SAMES], most[SAMES];
    job_word cover;           /* the sum is 0 if the shards cover the vocabulary exactly once */
    job_int unplaced, faulty; /* counts of ranks */
    job_fault fault;
} job_agreement;

/* Where a shard in rank order lies. */
typedef struct {
    job_int width, start, total;
    job_word widths_hash;
} job_place;

/* It heads a message and saved records. In the workspace it is the verdict that emit obeys. */
typedef struct {
    job_agreement agreement; /* this rank's own */
    job_fault fault;         /* the call's, once it has been judged */
    job_place place;
    job_word fingerprint; /* of all that shapes the records */
    job_int features;
    job_int count, correct;
    job_int denominator, sum, loss, z_loss; /* each the bits of a `wide` */
    job_int of_loss; /* the bits of a real: what the reduced loss passes to each row's */
} job_summary;

enum { SUMMARY_BYTES = 384 }; /* with the padding that aligns what follows it */

#define MOST_CLASSES (1L << 40) /* a class must split into two exact floats */

INLINE job_word mix_word(job_word word) {
    word = (word ^ (word >> 32)) * 0xd6e8feb86659fd93UL;
    word = (word ^ (word >> 32)) * 0xd6e8feb86659fd93UL;
    return word ^ (word >> 32);
}

/* A list's hash is the sum of these, so it may be made in any order. */
INLINE job_word hash_at(job_int position, job_word word) {
    return mix_word(word ^ ((job_word)position + 1) * 0x9e3779b97f4a7c15UL);
}

/* Takes in the width of rank `other`, for the place of rank `own`. */
INLINE void place_beside(job_place *place, job_int own, job_int other, job_int width) {
    job_int total = place->total + width;
    place->start = other == own ? place->total : place->start;
    place->total = total < 2 * MOST_CLASSES ? total : 2 * MOST_CLASSES;
    place->widths_hash += hash_at(other, (job_word)width);
}

INLINE job_fault fault_of(job_int code, job_int first, job_int second, job_int third) {
    job_fault fault = {code, -1, {first, second, third}};
    return fault;
}

INLINE void agreement_state(job_agreement *agreement, int what, job_word value) {
    agreement->least[what] = agreement->most[what] = value;
}

/* Keeps the rank's first fault. */
INLINE void agreement_add_fault(job_agreement *agreement, job_int rank, job_fault fault) {
    if (agreement->faulty || fault.code == FAULT_NONE)
        return;
    agreement->faulty = 1;
    agreement->fault = fault;
    agreement->fault.rank = rank;
}

INLINE void agreement_merge(job_agreement *into, const job_agreement *from) {
    UNROLLED for (int i = 0; i < SAMES; i++) {
        into->least[i] = into->least[i] < from->least[i] ? into->least[i] : from->least[i];
        into->most[i] = into->most[i] > from->most[i] ? into->most[i] : from->most[i];
    }
    if (from->faulty && (!into->faulty || from->fault.rank < into->fault.rank))
        into->fault = from->fault;
    into->cover += from->cover;
    into->unplaced += from->unplaced;
    into->faulty += from->faulty;
}

/* The first cause, given all ranks' statements. Input may only look bad to a rank that is wrong
 * about the others' widths, so that comes before a rank's own fault. */
INLINE job_fault agreement_verdict(const job_agreement *all, job_int ranks) {
    job_fault differs = fault_of(FAULT_NONE, SAMES, 0, 0);
    UNROLLED for (int i = SAMES - 1; i >= 0; i--) {
        if (all->least[i] != all->most[i])
            differs =
                fault_of(FAULT_DISAGREEMENT, i, (job_int)all->least[i], (job_int)all->most[i]);
    }
    if (differs.details[0] < SAME_WIDTHS)
        return differs;
    if (differs.details[0] == SAME_WIDTHS || all->unplaced)
        return fault_of(FAULT_UNPLACED, all->unplaced, 0, 0);
    if (all->faulty) {
        job_fault own = all->fault;
        own.rank = all->faulty == ranks ? -1 : own.rank;
        return own;
    }
    if (differs.code == FAULT_NONE && all->cover != 0)
        return fault_of(FAULT_COVER, (job_int)all->most[SAME_VOCABULARY], 0, 0);
    return differs;
}

#endif
