/* What passes between the stand-in's compiler, its driver, and a compiled kernel. It is C and C++,
 * and needs no header. */
#ifndef TESTS_IMAGE_H
#define TESTS_IMAGE_H

#define IMAGE_MAGIC "stand-in image\n"

/* In place of a cubin. A shared object of so many bytes follows. */
typedef struct image_header {
    char magic[sizeof IMAGE_MAGIC];
    unsigned long bytes;
} image_header;

/* The running thread. */
typedef struct thread_view {
    unsigned thread, block, threads, blocks;
    void (*meet_block)(void);
    /* Waits for the lanes in the mask, and returns the values that all 32 brought. */
    const unsigned long *(*meet_warp)(unsigned mask, unsigned long value);
} thread_view;

enum { MOST_PARAMETERS = 64 };

/* The shared object exports one for each kernel, as entry_NAME. */
typedef struct kernel_entry {
    void (*run)(void **parameters);
    thread_view *view;
    char *shared_start, *shared_end; /* of its shared arrays */
    unsigned most_threads;
    unsigned count;
    struct {
        unsigned bytes;
        unsigned is_pointer;
    } parameters[MOST_PARAMETERS];
} kernel_entry;

#endif
