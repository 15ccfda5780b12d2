#include "lib/runtime/runtimes.h"

#include "lib/elf/source_chain.h"
#include "lib/runtime/hotspot.h"
#include "lib/runtime/python.h"

static const struct runtime *const runtimes[] = {
    &python_runtime,
    &hotspot_runtime,
};

const struct runtime *runtime_at(unsigned index)
{
    return index < COUNT_OF(runtimes) ? runtimes[index] : NULL;
}

bool runtime_of_file(const char *path, unsigned *index)
{
    for (unsigned i = 0; runtime_at(i); i++) {
        if (runtime_at(i)->is_its_file(path)) {
            *index = i;
            return true;
        }
    }
    return false;
}

bool runtime_file_needs_haste(const char *path)
{
    unsigned index;
    return runtime_of_file(path, &index) && runtime_at(index)->reads_memory;
}

bool runtime_frame_is_valid(struct bytes description)
{
    struct cursor in = cursor_over(description.data, description.size);
    if (!runtime_at(cursor_u8(&in)) || cursor_u8(&in) > RUNTIME_FRAME_STUB || in.left == 0)
        return false;
    for (size_t depth = 0; in.left > 0; depth++) {
        const size_t function = strlen(cursor_string(&in));
        const size_t file = strlen(cursor_string(&in));
        if (cursor_varint(&in) > UINT32_MAX || cursor_u8(&in) > 1 ||
            MAX(function, file) > RUNTIME_MAX_TEXT || depth == SOURCE_MAX_DEPTH)
            return false;
    }
    return !in.failed;
}
