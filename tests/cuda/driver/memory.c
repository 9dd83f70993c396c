/* The stand-in's memory. A device address lies in a range that cannot be touched, and the bytes
 * themselves lie a fixed distance above. Each allocation ends near an unmapped page, and no address
 * is ever used twice, so stray and late accesses fault. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum { ALIGNMENT = 256, UNWRITTEN = 0xff };
static const size_t range_bytes = (size_t)1 << 41, most_bytes = (size_t)16 << 30;

typedef struct allocation {
    struct allocation *next;
    CUcontext context;
    uintptr_t address;
    size_t bytes;
} allocation;

static char *range;
static size_t range_used;
static allocation *on_device, *pinned;

static allocation **link_to(allocation **link, uintptr_t address, size_t bytes) {
    while (*link &&
           (address < (*link)->address || address + bytes > (*link)->address + (*link)->bytes))
        link = &(*link)->next;
    return link;
}

bool is_allocated(CUcontext context, CUdeviceptr address, size_t bytes) {
    const allocation *found = *link_to(&on_device, address, bytes);
    return found && found->context == context;
}

void *standin_reach(CUdeviceptr address) {
    return range + (address - (uintptr_t)range) + range_bytes;
}

static void note(allocation **list, allocation entry) {
    entry.next = *list;
    *(*list = zeroed(sizeof entry)) = entry;
    counts.allocations++;
    counts.live_allocations++;
}

/* Returns the allocation's size, or 0 if none starts there. */
static size_t forget(allocation **list, uintptr_t address) {
    allocation **link = link_to(list, address, 1), *found = *link;
    if (!found || found->address != address)
        return 0;
    size_t bytes = found->bytes;
    *link = found->next;
    free(found);
    counts.live_allocations--;
    return bytes;
}

static size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

/* Maps fresh pages over those that hold the bytes. */
static void map(char *start, size_t bytes, int protection) {
    size_t lead = (uintptr_t)start % (size_t)getpagesize();
    if (mmap(start - lead, lead + bytes, protection,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED)
        misuse("cannot map memory");
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    (void)device;
    *bytes = most_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(bytes > 0, CUDA_ERROR_INVALID_VALUE);
    REFUSE_UNLESS(may_call_unsafely(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (!range)
        range = mmap(NULL, 2 * range_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                     -1, 0);
    size_t page = (size_t)getpagesize(), span = page + round_up(bytes, page);
    REFUSE_UNLESS(range != MAP_FAILED && bytes <= most_bytes && range_used + span < range_bytes,
                  CUDA_ERROR_OUT_OF_MEMORY);
    range_used += span;
    *address = (uintptr_t)range + range_used - round_up(bytes, ALIGNMENT);
    map(standin_reach(*address), bytes, PROT_READ | PROT_WRITE);
    memset(standin_reach(*address), UNWRITTEN, bytes);
    note(&on_device, (allocation){NULL, current, *address, bytes});
    return CUDA_SUCCESS;
}

/* The real one may wait for queued work, but does not promise to. */
CUresult cuMemFree_v2(CUdeviceptr address) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(may_call_unsafely(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    counts.waits++;
    size_t bytes = forget(&on_device, address);
    REFUSE_UNLESS(bytes, CUDA_ERROR_INVALID_VALUE);
    map(standin_reach(address), bytes, PROT_NONE);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **host, size_t bytes) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(may_call_unsafely(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    *host = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REFUSE_UNLESS(*host != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    note(&pinned, (allocation){NULL, current, (uintptr_t)memset(*host, UNWRITTEN, bytes), bytes});
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *host) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(may_call_unsafely(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    counts.waits++;
    size_t bytes = forget(&pinned, (uintptr_t)host);
    REFUSE_UNLESS(bytes, CUDA_ERROR_INVALID_VALUE);
    map(host, bytes, PROT_NONE);
    return CUDA_SUCCESS;
}

typedef struct copy {
    void *to;
    const void *from;
    size_t bytes;
} copy;

static void run_copy(void *argument) {
    const copy *c = argument;
    memcpy(c->to, c->from, c->bytes);
}

static bool is_pinned(const void *host, size_t bytes) {
    return *link_to(&pinned, (uintptr_t)host, bytes) != NULL;
}

/* Memory that is not pinned is read at once, and the call may wait. */
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(is_allocated(current, to, bytes), CUDA_ERROR_INVALID_VALUE);
    copy c = {standin_reach(to), from, bytes};
    if (is_pinned(from, bytes))
        return enqueue(current, stream, run_copy, &c, sizeof c);
    void *early = memcpy(zeroed(bytes), from, bytes);
    CUresult code = synchronize(current, stream);
    if (code == CUDA_SUCCESS)
        memcpy(c.to, early, bytes);
    free(early);
    return code;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(is_allocated(current, from, bytes), CUDA_ERROR_INVALID_VALUE);
    counts.copies_to_host++;
    CUresult code = is_pinned(to, bytes) ? CUDA_SUCCESS : synchronize(current, stream);
    copy c = {to, standin_reach(from), bytes};
    return code ? code : enqueue(current, stream, run_copy, &c, sizeof c);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    NEEDS_CONTEXT;
    REFUSE_UNLESS(is_allocated(current, to, bytes) && is_allocated(current, from, bytes),
                  CUDA_ERROR_INVALID_VALUE);
    copy c = {standin_reach(to), standin_reach(from), bytes};
    return enqueue(current, stream, run_copy, &c, sizeof c);
}
