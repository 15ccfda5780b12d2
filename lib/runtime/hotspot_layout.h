/*
 * Where one JVM keeps things. HotSpot describes its own structures in tables that it exports for
 * debuggers, so no offset is written down here: only which members are needed, and under which
 * names each release has them.
 */
#pragma once

#include "lib/runtime/runtime.h"

#define HOTSPOT_FIRST_RELEASE 11

/* A member's offset, a static member's address, or a type's size. */
enum hotspot_fact {
    VM_RELEASE,
    CODE_HEAPS,
    ARRAY_LENGTH,
    ARRAY_DATA,
    HEAP_MEMORY,
    HEAP_SEGMENT_MAP,
    HEAP_SEGMENT_SHIFT,
    SPACE_LOW,
    SPACE_HIGH,
    BLOCK_HEADER_SIZE,
    BLOCK_IS_USED,
    INTERPRETER,
    QUEUE_BUFFER,
    QUEUE_LIMIT,
    QUEUE_END,
    CALL_STUB_RETURN,
    BLOB_NAME,
    BLOB_SIZE,
    BLOB_FRAME_SIZE,
    BLOB_FRAME_COMPLETE,
    NMETHOD_SIZE,
    NMETHOD_METHOD,
    NMETHOD_ID,
    NMETHOD_STUBS,
    NMETHOD_ORIGINAL_PC,
    NMETHOD_PLACES,
    PLACE_SIZE,
    PLACE_PC,
    PLACE_SCOPE,
    METHOD_CONSTANT_PART,
    CONSTANT_PART_SIZE,
    METHOD_POOL,
    METHOD_WORDS,
    METHOD_FLAGS,
    METHOD_CODE_SIZE,
    METHOD_NAME,
    POOL_SIZE,
    POOL_CLASS,
    CLASS_NAME,
    CLASS_LOADER_DATA,
    CLASS_NEXT,
    LOADER_DATA_SIZE,
    LOADER_OBJECT,
    LOADER_IS_HIDDEN,
    LOADER_CLASSES,
    SYMBOL_LENGTH,
    SYMBOL_BODY,
    JAVA_HEAP,
    JAVA_HEAP_COLLECTIONS,
    COUNTERS,
    FIRST_OPTIONAL_FACT,

    POOL_SOURCE_FILE = FIRST_OPTIONAL_FACT,
    CLASS_SOURCE_FILE,
    /* Up to Java 22, a compiled method has its description after its code, and holds addresses. */
    BLOB_CODE_ADDRESS,
    NMETHOD_ENTRY_ADDRESS,
    NMETHOD_DEOPT_ADDRESS,
    NMETHOD_HANDLE_DEOPT_ADDRESS,
    NMETHOD_SCOPES_ADDRESS,
    NMETHOD_DEPENDENCIES,
    /* After that the description is allocated apart, and it holds offsets. */
    BLOB_CODE,
    BLOB_DATA,
    NMETHOD_ENTRY,
    NMETHOD_DEOPT,
    NMETHOD_HANDLE_DEOPT,
    NMETHOD_DESCRIPTION,
    NMETHOD_DESCRIPTION_SIZE,
    NMETHOD_SCOPES,
    /* Its table of methods is in the blob up to Java 24, and then after its relocations. */
    NMETHOD_METADATA,
    BLOB_MUTABLE_DATA,
    BLOB_MUTABLE_SIZE,
    BLOB_RELOCATION_SIZE,
    FACT_COUNT,
};

#define HOTSPOT_EXPORTS 12
#define HOTSPOT_MAX_OFFSET 1024 /* no member lies further in, and no type is larger */

/* The addresses of the variables that lead to the tables. */
struct hotspot_exports {
    uint64_t addresses[HOTSPOT_EXPORTS];
};

struct hotspot_layout {
    char release[32]; /* "17.0.15+6" */
    unsigned feature; /* 17 */
    uint64_t values[FACT_COUNT];
    uint8_t sizes[FACT_COUNT]; /* of a member, in bytes; 0 if this JVM lacks the fact */
};

/* False if the file is not HotSpot's. */
bool hotspot_find_exports(const struct elf_file *file, uint64_t bias,
                          struct hotspot_exports *exports);

/*
 * -ENOTSUP for a release that lacks something, which `release` then names; -EAGAIN while the JVM
 * has yet to fill its tables; or why its memory cannot be read.
 */
int hotspot_read_layout(struct runtime_process *process, const struct hotspot_exports *exports,
                        struct hotspot_layout *layout);

static inline bool hotspot_has(const struct hotspot_layout *layout, enum hotspot_fact fact)
{
    return layout->sizes[fact] != 0;
}

/* A member of the structure whose bytes these are. 0 if it lies beyond them, or is lacking. */
static inline uint64_t hotspot_member(const struct hotspot_layout *layout, struct bytes structure,
                                      enum hotspot_fact fact)
{
    struct cursor in = cursor_over(structure.data, structure.size);
    cursor_take(&in, layout->values[fact]);
    return hotspot_has(layout, fact) ? cursor_fixed(&in, layout->sizes[fact]) : 0;
}
