#include "meter.h"

#include <oclgrind/Context.h>
#include <oclgrind/Memory.h>
#include <oclgrind/Plugin.h>

extern "C" {
traffic meter;
}

namespace {

using namespace oclgrind;

struct Meter : Plugin {
    using Plugin::Plugin;

    static void count(size_t &total, const Memory *memory, size_t address, size_t bytes) {
        if (memory->getAddressSpace() != AddrSpaceGlobal || !memory->isAddressValid(address) ||
            memory->getBuffer(address)->size != meter.buffer_bytes)
            return;
        __atomic_add_fetch(&total, bytes, __ATOMIC_RELAXED);
        if (bytes < 16)
            __atomic_add_fetch(&meter.narrow, bytes, __ATOMIC_RELAXED);
    }

    void memoryLoad(const Memory *memory, const WorkItem *, size_t address, size_t bytes) override {
        count(meter.loaded, memory, address, bytes);
    }

    /* Oclgrind rewrites the store of a vector as that store, and then one for each component. */
    void memoryStore(const Memory *memory, const WorkItem *member, size_t address, size_t bytes,
                     const uint8_t *) override {
        static thread_local const WorkItem *last_member;
        static thread_local size_t last_vector;
        if (memory->getAddressSpace() != AddrSpaceGlobal)
            return;
        if (bytes == 16)
            last_member = member, last_vector = address;
        else if (member == last_member && address - last_vector < 16)
            return;
        count(meter.stored, memory, address, bytes);
    }
};

} // namespace

/* It lasts as long as the process. */
extern "C" void initializePlugins(Context *context) {
    context->registerPlugin(new Meter(context));
}
