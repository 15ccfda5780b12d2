#include "lib/runtime/hotspot_layout.h"

#include <errno.h>

enum {
    MAX_ENTRIES = 4096,
    MAX_STRIDE = 128,
    ENTRIES_AT_ONCE = 16, /* few, since the table may end just before its mapping does */
    CHUNKS_AT_ONCE = 16,
    NAME_SIZE = 32,
};

enum export {
    MEMBERS,
    MEMBER_STRIDE,
    MEMBER_OWNER,
    MEMBER_NAME,
    MEMBER_TYPE,
    MEMBER_IS_STATIC,
    MEMBER_OFFSET,
    MEMBER_ADDRESS,
    TYPES,
    TYPE_STRIDE,
    TYPE_NAME,
    TYPE_SIZE,
};

static const char *const export_names[HOTSPOT_EXPORTS] = {
    [MEMBERS] = "gHotSpotVMStructs",
    [MEMBER_STRIDE] = "gHotSpotVMStructEntryArrayStride",
    [MEMBER_OWNER] = "gHotSpotVMStructEntryTypeNameOffset",
    [MEMBER_NAME] = "gHotSpotVMStructEntryFieldNameOffset",
    [MEMBER_TYPE] = "gHotSpotVMStructEntryTypeStringOffset",
    [MEMBER_IS_STATIC] = "gHotSpotVMStructEntryIsStaticOffset",
    [MEMBER_OFFSET] = "gHotSpotVMStructEntryOffsetOffset",
    [MEMBER_ADDRESS] = "gHotSpotVMStructEntryAddressOffset",
    [TYPES] = "gHotSpotVMTypes",
    [TYPE_STRIDE] = "gHotSpotVMTypeEntryArrayStride",
    [TYPE_NAME] = "gHotSpotVMTypeEntryTypeNameOffset",
    [TYPE_SIZE] = "gHotSpotVMTypeEntrySizeOffset",
};

/* A row without a member is the type's size. */
static const struct {
    enum hotspot_fact fact;
    const char *type;
    const char *member;
} rows[] = {
    {VM_RELEASE, "Abstract_VM_Version", "_s_vm_release"},
    {CODE_HEAPS, "CodeCache", "_heaps"},
    {ARRAY_LENGTH, "GenericGrowableArray", "_len"},
    {ARRAY_LENGTH, "GrowableArrayBase", "_len"},
    {ARRAY_DATA, "GrowableArray<int>", "_data"},
    {HEAP_MEMORY, "CodeHeap", "_memory"},
    {HEAP_SEGMENT_MAP, "CodeHeap", "_segmap"},
    {HEAP_SEGMENT_SHIFT, "CodeHeap", "_log2_segment_size"},
    {SPACE_LOW, "VirtualSpace", "_low_boundary"},
    {SPACE_HIGH, "VirtualSpace", "_high_boundary"},
    {BLOCK_HEADER_SIZE, "HeapBlock", NULL},
    {BLOCK_IS_USED, "HeapBlock::Header", "_used"},
    {INTERPRETER, "AbstractInterpreter", "_code"},
    {QUEUE_BUFFER, "StubQueue", "_stub_buffer"},
    {QUEUE_LIMIT, "StubQueue", "_buffer_limit"},
    {QUEUE_END, "StubQueue", "_queue_end"},
    {CALL_STUB_RETURN, "StubRoutines", "_call_stub_return_address"},
    {BLOB_NAME, "CodeBlob", "_name"},
    {BLOB_SIZE, "CodeBlob", "_size"},
    {BLOB_FRAME_SIZE, "CodeBlob", "_frame_size"},
    {BLOB_FRAME_COMPLETE, "CodeBlob", "_frame_complete_offset"},
    {BLOB_CODE_ADDRESS, "CodeBlob", "_code_begin"},
    {BLOB_CODE, "CodeBlob", "_code_offset"},
    {BLOB_DATA, "CodeBlob", "_data_offset"},
    {BLOB_MUTABLE_DATA, "CodeBlob", "_mutable_data"},
    {BLOB_MUTABLE_SIZE, "CodeBlob", "_mutable_data_size"},
    {BLOB_RELOCATION_SIZE, "CodeBlob", "_relocation_size"},
    {NMETHOD_SIZE, "nmethod", NULL},
    {NMETHOD_METHOD, "CompiledMethod", "_method"},
    {NMETHOD_METHOD, "nmethod", "_method"},
    {NMETHOD_ID, "nmethod", "_compile_id"},
    {NMETHOD_STUBS, "nmethod", "_stub_offset"},
    {NMETHOD_ORIGINAL_PC, "nmethod", "_orig_pc_offset"},
    {NMETHOD_PLACES, "nmethod", "_scopes_pcs_offset"},
    {NMETHOD_ENTRY_ADDRESS, "nmethod", "_verified_entry_point"},
    {NMETHOD_DEOPT_ADDRESS, "CompiledMethod", "_deopt_handler_begin"},
    {NMETHOD_HANDLE_DEOPT_ADDRESS, "CompiledMethod", "_deopt_mh_handler_begin"},
    {NMETHOD_SCOPES_ADDRESS, "CompiledMethod", "_scopes_data_begin"},
    {NMETHOD_DEPENDENCIES, "nmethod", "_dependencies_offset"},
    {NMETHOD_ENTRY, "nmethod", "_verified_entry_offset"},
    {NMETHOD_DEOPT, "nmethod", "_deopt_handler_offset"},
    {NMETHOD_DEOPT, "nmethod", "_deopt_handler_entry_offset"},
    {NMETHOD_HANDLE_DEOPT, "nmethod", "_deopt_mh_handler_offset"},
    {NMETHOD_DESCRIPTION, "nmethod", "_immutable_data"},
    {NMETHOD_DESCRIPTION_SIZE, "nmethod", "_immutable_data_size"},
    {NMETHOD_SCOPES, "nmethod", "_scopes_data_offset"},
    {NMETHOD_METADATA, "nmethod", "_metadata_offset"},
    {PLACE_SIZE, "PcDesc", NULL},
    {PLACE_PC, "PcDesc", "_pc_offset"},
    {PLACE_SCOPE, "PcDesc", "_scope_decode_offset"},
    {METHOD_CONSTANT_PART, "Method", "_constMethod"},
    {CONSTANT_PART_SIZE, "ConstMethod", NULL},
    {METHOD_POOL, "ConstMethod", "_constants"},
    {METHOD_WORDS, "ConstMethod", "_constMethod_size"},
    {METHOD_FLAGS, "ConstMethod", "_flags"},
    {METHOD_FLAGS, "ConstMethod", "_flags._flags"},
    {METHOD_CODE_SIZE, "ConstMethod", "_code_size"},
    {METHOD_NAME, "ConstMethod", "_name_index"},
    {POOL_SIZE, "ConstantPool", NULL},
    {POOL_CLASS, "ConstantPool", "_pool_holder"},
    {POOL_SOURCE_FILE, "ConstantPool", "_source_file_name_index"},
    {CLASS_SOURCE_FILE, "InstanceKlass", "_source_file_name_index"},
    {CLASS_NAME, "Klass", "_name"},
    {CLASS_LOADER_DATA, "Klass", "_class_loader_data"},
    {CLASS_NEXT, "Klass", "_next_link"},
    {LOADER_DATA_SIZE, "ClassLoaderData", NULL},
    {LOADER_OBJECT, "ClassLoaderData", "_class_loader"},
    {LOADER_IS_HIDDEN, "ClassLoaderData", "_is_anonymous"},
    {LOADER_IS_HIDDEN, "ClassLoaderData", "_is_unsafe_anonymous"},
    {LOADER_IS_HIDDEN, "ClassLoaderData", "_has_class_mirror_holder"},
    {LOADER_CLASSES, "ClassLoaderData", "_klasses"},
    {SYMBOL_LENGTH, "Symbol", "_length"},
    {SYMBOL_BODY, "Symbol", "_body"},
    {JAVA_HEAP, "Universe", "_collectedHeap"},
    {JAVA_HEAP_COLLECTIONS, "CollectedHeap", "_total_collections"},
    {COUNTERS, "PerfMemory", "_prologue"},
};

/* A member of any other type is as wide as a pointer. */
static const struct {
    const char *name;
    uint8_t size;
} narrow_types[] = {
    {"bool", 1},           {"u2", 2},  {"int16_t", 2},      {"uint16_t", 2},
    {"unsigned short", 2}, {"int", 4}, {"unsigned int", 4}, {"u4", 4},
};

struct entry {
    uint8_t bytes[MAX_STRIDE];
    char type[NAME_SIZE + 1];
    char member[NAME_SIZE + 1];
    char member_type[NAME_SIZE + 1];
    bool is_wanted;
};

struct table {
    struct runtime_process *process;
    uint64_t exported[HOTSPOT_EXPORTS];
    ARRAY(struct entry) entries;
    ARRAY(struct runtime_piece) pieces;
};

bool hotspot_find_exports(const struct elf_file *file, uint64_t bias,
                          struct hotspot_exports *exports)
{
    for (size_t i = 0; i < HOTSPOT_EXPORTS; i++) {
        if (!elf_file_find_export(file, export_names[i], &exports->addresses[i]))
            return false;
        exports->addresses[i] += bias;
    }
    return true;
}

static uint64_t word_of(const struct table *table, const struct entry *entry, enum export place)
{
    const uint64_t offset = table->exported[place];
    return offset <= sizeof entry->bytes - 8
               ? load_integer(entry->bytes + offset, place == MEMBER_IS_STATIC ? 4 : 8, false)
               : 0;
}

/* Up to the entry that has no name. */
static int read_entries(struct table *table, enum export first, enum export stride_of,
                        enum export name)
{
    const uint64_t stride = table->exported[stride_of], size = ENTRIES_AT_ONCE * stride;
    if (stride == 0 || stride > MAX_STRIDE)
        return stride == 0 ? -EAGAIN : -ENOTSUP;
    uint8_t chunks[CHUNKS_AT_ONCE][ENTRIES_AT_ONCE * MAX_STRIDE];
    struct runtime_piece pieces[CHUNKS_AT_ONCE];
    for (table->entries.count = 0; table->entries.count < MAX_ENTRIES;) {
        const uint64_t address = table->exported[first] + table->entries.count * stride;
        for (size_t i = 0; i < CHUNKS_AT_ONCE; i++)
            pieces[i] = (struct runtime_piece){address + i * size, (uint32_t)size, 0, chunks[i]};
        runtime_read_pieces(table->process, pieces, CHUNKS_AT_ONCE);
        for (size_t i = 0; i < (size_t)CHUNKS_AT_ONCE * ENTRIES_AT_ONCE; i++) {
            struct entry entry = {0};
            if (pieces[i / ENTRIES_AT_ONCE].failure)
                return -pieces[i / ENTRIES_AT_ONCE].failure;
            memcpy(entry.bytes, chunks[i / ENTRIES_AT_ONCE] + i % ENTRIES_AT_ONCE * stride, stride);
            if (word_of(table, &entry, name) == 0)
                return table->entries.count > 0 ? 0 : -EAGAIN;
            if (!ARRAY_PUSH(&table->entries, entry))
                return -ENOMEM;
        }
    }
    return -ENOTSUP;
}

static void want_name(struct table *table, uint64_t address, char name[NAME_SIZE])
{
    if (address != 0)
        table->pieces.items[table->pieces.count++] =
            (struct runtime_piece){address, NAME_SIZE, 0, name};
}

static int read_names(struct table *table)
{
    runtime_read_pieces(table->process, table->pieces.items, table->pieces.count);
    int result = 0;
    ARRAY_FOR_EACH(piece, &table->pieces)
        if (piece->failure != 0 && piece->failure != EIO)
            result = -piece->failure;
    table->pieces.count = 0;
    return result;
}

/* Entries of one type are together, and share its name. */
static int read_type_names(struct table *table, enum export name)
{
    struct entry *entries = table->entries.items;
    if (!ARRAY_RESERVE(&table->pieces, 2 * table->entries.count))
        return -ENOMEM;
    for (size_t i = 0; i < table->entries.count; i++)
        if (i == 0 || word_of(table, &entries[i], name) != word_of(table, &entries[i - 1], name))
            want_name(table, word_of(table, &entries[i], name), entries[i].type);
    const int result = read_names(table);
    for (size_t i = 0; i < table->entries.count; i++) {
        if (i > 0 && word_of(table, &entries[i], name) == word_of(table, &entries[i - 1], name))
            memcpy(entries[i].type, entries[i - 1].type, NAME_SIZE);
        for (size_t row = 0; row < COUNT_OF(rows); row++)
            entries[i].is_wanted |= strcmp(rows[row].type, entries[i].type) == 0;
    }
    return result;
}

static uint8_t size_of_type(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(narrow_types); i++)
        if (strcmp(narrow_types[i].name, name) == 0)
            return narrow_types[i].size;
    return sizeof(uint64_t);
}

static void learn_member(const struct table *table, const struct entry *entry,
                         struct hotspot_layout *layout)
{
    const bool is_static = word_of(table, entry, MEMBER_IS_STATIC) != 0;
    const uint64_t value = word_of(table, entry, is_static ? MEMBER_ADDRESS : MEMBER_OFFSET);
    for (size_t i = 0; i < COUNT_OF(rows) && (is_static || value < HOTSPOT_MAX_OFFSET); i++) {
        if (rows[i].member && strcmp(rows[i].member, entry->member) == 0 &&
            strcmp(rows[i].type, entry->type) == 0) {
            layout->values[rows[i].fact] = value;
            layout->sizes[rows[i].fact] = size_of_type(entry->member_type);
        }
    }
}

static int read_members(struct table *table, struct hotspot_layout *layout)
{
    int result = read_entries(table, MEMBERS, MEMBER_STRIDE, MEMBER_OWNER);
    if (result < 0 || (result = read_type_names(table, MEMBER_OWNER)) < 0)
        return result;
    ARRAY_FOR_EACH(entry, &table->entries) {
        if (!entry->is_wanted)
            continue;
        want_name(table, word_of(table, entry, MEMBER_NAME), entry->member);
        want_name(table, word_of(table, entry, MEMBER_TYPE), entry->member_type);
    }
    result = read_names(table);
    ARRAY_FOR_EACH(entry, &table->entries)
        if (entry->is_wanted)
            learn_member(table, entry, layout);
    return result;
}

static int read_sizes(struct table *table, struct hotspot_layout *layout)
{
    int result = read_entries(table, TYPES, TYPE_STRIDE, TYPE_NAME);
    if (result < 0 || (result = read_type_names(table, TYPE_NAME)) < 0)
        return result;
    ARRAY_FOR_EACH(entry, &table->entries) {
        const uint64_t size = word_of(table, entry, TYPE_SIZE);
        for (size_t i = 0; entry->is_wanted && i < COUNT_OF(rows); i++) {
            if (!rows[i].member && strcmp(rows[i].type, entry->type) == 0 && size > 0 &&
                size <= HOTSPOT_MAX_OFFSET) {
                layout->values[rows[i].fact] = size;
                layout->sizes[rows[i].fact] = sizeof size;
            }
        }
    }
    return 0;
}

/* Only its numbers are kept. */
static void read_release(struct runtime_process *process, struct hotspot_layout *layout)
{
    uint64_t address;
    char *release = layout->release;
    if (!runtime_read(process, layout->values[VM_RELEASE], &address, sizeof address) ||
        !runtime_read(process, address, release, sizeof layout->release - 1))
        *release = '\0';
    release[strspn(release, "0123456789.")] = '\0';
    layout->feature = (unsigned)strtoul(release, NULL, 10);
}

static bool has_all(const struct hotspot_layout *layout, enum hotspot_fact first,
                    enum hotspot_fact last)
{
    for (enum hotspot_fact fact = first; fact <= last; fact++)
        if (!hotspot_has(layout, fact))
            return false;
    return true;
}

static bool is_complete(const struct hotspot_layout *layout)
{
    return layout->feature >= HOTSPOT_FIRST_RELEASE &&
           has_all(layout, 0, FIRST_OPTIONAL_FACT - 1) &&
           (has_all(layout, BLOB_CODE_ADDRESS, NMETHOD_DEPENDENCIES) ||
            (has_all(layout, BLOB_CODE, NMETHOD_DEOPT) &&
             has_all(layout, NMETHOD_DESCRIPTION, NMETHOD_SCOPES))) &&
           (hotspot_has(layout, NMETHOD_METADATA) ||
            has_all(layout, BLOB_MUTABLE_DATA, BLOB_RELOCATION_SIZE));
}

int hotspot_read_layout(struct runtime_process *process, const struct hotspot_exports *exports,
                        struct hotspot_layout *layout)
{
    struct table table = {.process = process};
    struct runtime_piece pieces[HOTSPOT_EXPORTS];
    for (size_t i = 0; i < HOTSPOT_EXPORTS; i++)
        pieces[i] = (struct runtime_piece){exports->addresses[i], 8, 0, &table.exported[i]};
    runtime_read_pieces(process, pieces, HOTSPOT_EXPORTS);
    *layout = (struct hotspot_layout){0};
    int result = -pieces[HOTSPOT_EXPORTS - 1].failure;
    if (result == 0)
        result = read_members(&table, layout);
    if (result == 0)
        read_release(process, layout);
    if (result == 0)
        result = read_sizes(&table, layout);
    ARRAY_FREE(&table.entries);
    ARRAY_FREE(&table.pieces);
    return result == 0 && !is_complete(layout) ? -ENOTSUP : result;
}
