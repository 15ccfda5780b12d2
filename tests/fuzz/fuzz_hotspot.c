/*
 * All that is read from a JVM. This builds a tiny one, with a thread that is in a compiled method
 * which an interpreted one called. The input is a list of words to change in its memory, its stack
 * and its registers, before and while its stack is unwound. The walker and the ELF file are played
 * here, so that the module runs as it does in the sandbox.
 */
#include <errno.h>

#include "lib/runtime/hotspot.h"

/* Offsets in the memory. One object is every structure at once, since no two members overlap. */
enum {
    BASE = 0x100000,
    EXPORTS = 0,
    SEGMENT_MAP = 0x100,
    STACK = 0x200,
    REGISTERS = 0x400,
    HEAP = 0x800,
    OBJECT = HEAP + 8,
    OBJECT_SIZE = 0x300,
    CODE = OBJECT + 0x340,
    PLACES = OBJECT + 0x400,
    SCOPES = PLACES - 0x20,
    METADATA = SCOPES - 0x10,
    INTERPRETER = 0x1400,
    CALL_STUB = 0x1600,
    MEMBERS = 0x1800,
    TYPES = 0x2800,
    TEXTS = 0x3000,
    MEMORY_SIZE = 0x8000,
    STRIDE = 40,
};

#define AT(offset) (BASE + (offset))

static const struct member {
    const char *type;
    const char *name;
    uint64_t value;
    int releases; /* 1 for the older ones alone, and 2 for the newer */
} members[] = {
    {"PcDesc", "_pc_offset", 0, 3},
    {"PcDesc", "_scope_decode_offset", 0, 3},
    {"HeapBlock::Header", "_used", 0, 3}, /* it lies on the member before, which gets the 1 */
    {"VirtualSpace", "_low_boundary", 0, 3},
    {"VirtualSpace", "_high_boundary", 0, 3},
    {"CodeHeap", "_memory", 0, 3},
    {"", "", 0, 3},
    {"", "", 0, 3},
    {"", "", AT(HEAP), 3},
    {"", "", AT(HEAP + 0x1000), 3},
    {"CodeHeap", "_segmap", 0, 3},
    {"", "", 0, 3},
    {"", "", 0, 3},
    {"", "", AT(SEGMENT_MAP), 3},
    {"CodeHeap", "_log2_segment_size", 12, 3},
    {"GrowableArrayBase", "_len", 1, 3},
    {"GrowableArray<int>", "_data", AT(METADATA), 3},
    {"StubQueue", "_stub_buffer", AT(INTERPRETER), 3},
    {"StubQueue", "_buffer_limit", 0x100, 3},
    {"StubQueue", "_queue_end", 0x100, 3},
    {"CodeBlob", "_name", AT(TEXTS), 3},
    {"CodeBlob", "_size", 0x800, 3},
    {"CodeBlob", "_frame_size", 4, 3},
    {"CodeBlob", "_frame_complete_offset", 5, 3},
    {"CodeBlob", "_code_begin", AT(CODE), 1},
    {"CodeBlob", "_code_offset", CODE - OBJECT, 2},
    {"CodeBlob", "_data_offset", 0, 2},
    {"CodeBlob", "_mutable_data", AT(METADATA), 2},
    {"CodeBlob", "_mutable_data_size", 8, 2},
    {"CodeBlob", "_relocation_size", 0, 2},
    {"nmethod", "_method", AT(OBJECT), 3},
    {"nmethod", "_compile_id", 1, 3},
    {"nmethod", "_stub_offset", CODE - OBJECT + 0x40, 3},
    {"nmethod", "_orig_pc_offset", 0, 3},
    {"nmethod", "_scopes_pcs_offset", PLACES - OBJECT, 3},
    {"nmethod", "_verified_entry_point", AT(CODE), 1},
    {"CompiledMethod", "_deopt_handler_begin", AT(CODE + 0x48), 1},
    {"CompiledMethod", "_deopt_mh_handler_begin", 0, 1},
    {"CompiledMethod", "_scopes_data_begin", AT(SCOPES), 1},
    {"nmethod", "_dependencies_offset", PLACES - OBJECT + 0x20, 1},
    {"nmethod", "_metadata_offset", METADATA - OBJECT, 1},
    {"nmethod", "_verified_entry_offset", 0, 2},
    {"nmethod", "_deopt_handler_offset", CODE - OBJECT + 0x48, 2},
    {"nmethod", "_immutable_data", AT(OBJECT), 2},
    {"nmethod", "_immutable_data_size", 0x500, 2},
    {"nmethod", "_scopes_data_offset", PLACES - OBJECT + 0x20, 2},
    {"Method", "_constMethod", AT(OBJECT), 3},
    {"ConstMethod", "_constants", AT(OBJECT), 3},
    {"ConstMethod", "_constMethod_size", OBJECT_SIZE / 8 + 4, 3},
    {"ConstMethod", "_flags", 1, 3},
    {"ConstMethod", "_code_size", 16, 3},
    {"ConstMethod", "_name_index", 1, 3},
    {"ConstantPool", "_pool_holder", AT(OBJECT), 3},
    {"ConstantPool", "_source_file_name_index", 1, 3},
    {"Klass", "_name", AT(OBJECT), 3},
    {"Klass", "_class_loader_data", AT(OBJECT), 3},
    {"Klass", "_next_link", 0, 3},
    {"ClassLoaderData", "_class_loader", 1, 3},
    {"ClassLoaderData", "_has_class_mirror_holder", 0, 3},
    {"ClassLoaderData", "_klasses", AT(OBJECT), 3},
    {"CollectedHeap", "_total_collections", 0, 3},
    {"Symbol", "_length", 3, 3},
    {"Symbol", "_body", 'a' | '/' << 8 | 'B' << 16, 3},
    /* The rest are static. */
    {"Abstract_VM_Version", "_s_vm_release", AT(TEXTS + 16), 3},
    {"CodeCache", "_heaps", AT(OBJECT), 3},
    {"AbstractInterpreter", "_code", AT(OBJECT), 3},
    {"StubRoutines", "_call_stub_return_address", AT(CALL_STUB), 3},
    {"Universe", "_collectedHeap", AT(OBJECT), 3},
    {"PerfMemory", "_prologue", 0, 3},
};

#define FIRST_STATIC (COUNT_OF(members) - 6)

static const struct {
    const char *name;
    uint64_t size;
} types[] = {{"HeapBlock", 8},
             {"PcDesc", 16},
             {"nmethod", OBJECT_SIZE},
             {"ConstMethod", OBJECT_SIZE},
             {"ConstantPool", OBJECT_SIZE},
             {"ClassLoaderData", OBJECT_SIZE}};

static const struct {
    const char *name;
    uint64_t value;
} exports[] = {{"Structs", AT(MEMBERS)},
               {"StructEntryArrayStride", STRIDE},
               {"StructEntryTypeNameOffset", 0},
               {"StructEntryFieldNameOffset", 8},
               {"StructEntryTypeStringOffset", 8},
               {"StructEntryIsStaticOffset", 16},
               {"StructEntryOffsetOffset", 24},
               {"StructEntryAddressOffset", 32},
               {"Types", AT(TYPES)},
               {"TypeEntryArrayStride", STRIDE},
               {"TypeEntryTypeNameOffset", 0},
               {"TypeEntrySizeOffset", 8}};

struct runtime_process {
    const struct machine *machine;
    uint8_t memory[MEMORY_SIZE];
    size_t texts_used;
    bool has_gone;
    size_t calls_named;
};

static void put(struct runtime_process *process, size_t offset, uint64_t word)
{
    for (size_t i = 0; i < sizeof word; i++)
        process->memory[offset + i] = (uint8_t)(word >> 8 * i);
}

static uint64_t put_text(struct runtime_process *process, const char *text)
{
    const size_t offset = TEXTS + process->texts_used;
    process->texts_used += roundup(strlen(text) + 1, 16);
    memcpy(process->memory + offset, text, strlen(text));
    return AT(offset);
}

static void build_tables(struct runtime_process *process, bool is_newer)
{
    put_text(process, "nmethod");
    put_text(process, is_newer ? "25" : "17");
    for (size_t i = 0; i < COUNT_OF(exports); i++)
        put(process, EXPORTS + 8 * i, exports[i].value);
    for (size_t i = 0, entry = MEMBERS; i < COUNT_OF(members); i++) {
        put(process, OBJECT + 8 * i, members[i].value);
        if (!(members[i].releases >> is_newer & 1))
            continue;
        put(process, entry, put_text(process, members[i].type));
        put(process, entry + 8, put_text(process, members[i].name));
        put(process, entry + 16, i >= FIRST_STATIC);
        put(process, entry + 24, 8 * i);
        put(process, entry + 32, AT(OBJECT + 8 * i));
        entry += STRIDE;
    }
    put(process, OBJECT + 8, 1);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        put(process, TYPES + STRIDE * i, put_text(process, types[i].name));
        put(process, TYPES + STRIDE * i + 8, types[i].size);
    }
}

static void build_thread(struct runtime_process *process, bool is_newer)
{
    /* push rbp; sub rsp, 16; call; call; add rsp, 16; pop rbp; ret */
    static const uint8_t code[] = {0x55, 0x48, 0x83, 0xec, 0x10, 0xe8, 0,    0,    0,    0,   0xe8,
                                   0,    0,    0,    0,    0x48, 0x83, 0xc4, 0x10, 0x5d, 0xc3};
    /* At 1 the method itself, and at 4 a call of it that was inlined there. */
    static const uint8_t scopes[] = {0, 0, 1, 1, 1, 1, 2};
    memcpy(process->memory + CODE, code, sizeof code);
    for (size_t i = 0; i < sizeof scopes; i++)
        process->memory[(is_newer ? PLACES + 0x20 : SCOPES) + i] = (uint8_t)(scopes[i] + is_newer);
    /* Both calls are the inlined one's, and the thread is between them. */
    for (size_t i = 0; i < 2; i++) {
        put(process, PLACES + 16 * i, 10 + 5 * i);
        put(process, PLACES + 16 * i + 8, 4);
    }
    put(process, METADATA, AT(OBJECT));
    put(process, OBJECT + OBJECT_SIZE + 8, AT(OBJECT)); /* the pool's first entry */
    put(process, OBJECT + OBJECT_SIZE + 16, 0x0902);    /* the table of lines */

    const size_t frame = STACK + 0x80;
    put(process, STACK + 16, AT(frame));
    put(process, STACK + 24, AT(INTERPRETER + 8));
    put(process, frame - 72, AT(OBJECT + OBJECT_SIZE));
    put(process, frame - 64, AT(OBJECT + OBJECT_SIZE));
    put(process, frame - 24, AT(OBJECT));
    put(process, frame - 8, AT(frame + 16));
    put(process, frame + 8, AT(CALL_STUB));
    put(process, REGISTERS + 8 * (size_t)process->machine->sp, AT(STACK));
    put(process, REGISTERS + 8 * (size_t)process->machine->pc, AT(CODE + 10));
}

bool elf_file_find_export(const struct elf_file *file, const char *name, uint64_t *address)
{
    (void)file;
    for (size_t i = 0; i < COUNT_OF(exports); i++) {
        *address = EXPORTS + 8 * i;
        if (strcmp(name + strlen("gHotSpotVM"), exports[i].name) == 0)
            return true;
    }
    return false;
}

void runtime_read_pieces(struct runtime_process *process, struct runtime_piece *pieces,
                         size_t count)
{
    for (struct runtime_piece *piece = pieces; piece < pieces + count; piece++) {
        struct cursor memory = cursor_over(process->memory, sizeof process->memory);
        cursor_take(&memory, piece->address - BASE);
        const uint8_t *data = cursor_take(&memory, piece->size);
        piece->failure = piece->size == 0 ? 0 : process->has_gone ? ESRCH : memory.failed ? EIO : 0;
        if (piece->failure == 0 && piece->size > 0)
            memcpy(piece->data, data, piece->size);
    }
}

uint64_t runtime_frame(struct runtime_process *process, const struct runtime_call *calls,
                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        process->calls_named +=
            strcmp(calls[i].function, "a.B.a/B") == 0 && strlen(calls[i].file) > 0;
    return count;
}

uint64_t runtime_stub_frame(struct runtime_process *process, const char *name)
{
    (void)process;
    return strlen(name);
}

void runtime_remark(struct runtime_process *process, const char *format, ...)
{
    (void)process;
    (void)format;
}

void runtime_hurry(struct runtime_process *process)
{
    (void)process;
}

const struct machine *runtime_machine(const struct runtime_process *process)
{
    return process->machine;
}

static void walk(const struct runtime_process *process, void *state)
{
    struct frame_state frame = {.stack_address = AT(STACK),
                                .stack = {process->memory + STACK, REGISTERS - STACK}};
    for (unsigned i = 0; i < process->machine->register_count; i++)
        frame_set(&frame, i, load_integer(process->memory + REGISTERS + (size_t)8 * i, 8, false));
    frame.pc = frame.registers[process->machine->pc];
    for (uint64_t named = 0, depth = 0; depth < UNWIND_MAX_FRAMES; depth++)
        if (hotspot_runtime.step(state, &(struct stack_dump){.time = UINT64_MAX / 2}, &frame,
                                 &named) != UNWIND_STEPPED)
            break;
}

/* Each change is a byte for its kind, the number of a word, and a value. Kind 0 ends a round. */
static void change(struct runtime_process *process, struct cursor *in)
{
    for (uint8_t kind; (kind = cursor_u8(in) % 8) != 0;) {
        const size_t offset = (size_t)8 * cursor_u16(in) % (kind == 1 ? MEMORY_SIZE : INTERPRETER);
        const uint64_t old = load_integer(process->memory + offset, 8, false);
        put(process, offset,
            kind <= 2   ? cursor_u64(in)
            : kind == 3 ? cursor_u8(in)
            : kind == 4 ? (uint64_t)AT(cursor_u16(in) % MEMBERS)
                        : old + sign_extend(cursor_u8(in), 1));
        process->has_gone |= kind == 7 && offset == 0;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct runtime_process process;
    struct cursor in = cursor_over(data, size);
    const uint8_t choice = cursor_u8(&in);
    process = (struct runtime_process){.machine = machine_named(choice & 2 ? "aarch64" : "x86_64")};
    build_tables(&process, choice & 1);
    build_thread(&process, choice & 1);
    void *state;
    if (!hotspot_runtime.open(&process, NULL, BASE, &state))
        abort();
    for (int job = 0; job < 2; job++) {
        change(&process, &in);
        hotspot_runtime.begin_job(state);
        walk(&process, state);
        change(&process, &in);
        if (!hotspot_runtime.confirm_job(state, job == 1)) {
            walk(&process, state);
            hotspot_runtime.confirm_job(state, false);
        }
    }
    hotspot_runtime.close(state);
    /* Unchanged, the JVM must make sense, or little would be tried. */
    if (size == 1 && choice < 2 && process.calls_named != 6)
        abort();
    return 0;
}
