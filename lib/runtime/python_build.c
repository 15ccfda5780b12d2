#include "lib/runtime/python_build.h"

#include <errno.h>

#define OLDEST_MINOR 9
#define RELEASE_CANDIDATE 0xc /* from this level of a version on, its structures are settled */
#define OFFSETS_COOKIE "xdebugpy"

enum symbol {
    EVALUATOR,
    RUNTIME,
    CODE_TYPE,
    TEXT_TYPE,
    BYTES_TYPE,
    HEX_VERSION,
    SINCE_3_9,
    SINCE_3_10,
    IN_ANY_VERSION,
    IN_DEBUG_BUILD,
    IN_TRACING_BUILD,
    IN_FREE_THREADED_BUILD,
    SYMBOL_COUNT,
};

static const char *const symbol_names[SYMBOL_COUNT] = {
    [EVALUATOR] = "_PyEval_EvalFrameDefault",
    [RUNTIME] = "_PyRuntime",
    [CODE_TYPE] = "PyCode_Type",
    [TEXT_TYPE] = "PyUnicode_Type",
    [BYTES_TYPE] = "PyBytes_Type",
    [HEX_VERSION] = "Py_Version",
    [SINCE_3_9] = "PyFrame_GetCode",
    [SINCE_3_10] = "Py_NewRef",
    [IN_ANY_VERSION] = "PyEval_EvalFrameEx",
    [IN_DEBUG_BUILD] = "_Py_NegativeRefcount",
    [IN_TRACING_BUILD] = "PyModule_Create2TraceRefs",
    [IN_FREE_THREADED_BUILD] = "_Py_DecRefShared",
};

/* From each version's own headers. x86-64 and arm64 agree. */
/* clang-format off */
static const struct python_layout layouts[] = {
    {.minor = 9, .runtime_interpreters = 32, .runtime_gil = 352, .interpreter_threads = 8,
     .thread_id = 176, .thread_frame = 24,
     .frame_size = 112, .frame_previous = 24, .frame_code = 32, .frame_instruction = 104,
     .code_name = 112, .code_file = 104, .code_table = 120, .code_first_line = 40,
     .ascii_text = 48, .other_text = 72},
    {.minor = 10, .runtime_interpreters = 32, .runtime_gil = 352, .interpreter_threads = 8,
     .thread_id = 176, .thread_frame = 24,
     .frame_size = 104, .frame_previous = 24, .frame_code = 32, .frame_instruction = 96,
     .code_name = 112, .code_file = 104, .code_table = 120, .code_first_line = 40,
     .ascii_text = 48, .other_text = 72},
    {.minor = 11, .runtime_interpreters = 40, .runtime_gil = 360, .interpreter_threads = 16,
     .thread_id = 152, .thread_frame = 56, .cframe_frame = 8,
     .frame_size = 72, .frame_previous = 48, .frame_code = 32, .frame_instruction = 56,
     .frame_owner = 69,
     .code_name = 128, .code_file = 112, .code_table = 136, .code_first_line = 72,
     .code_instructions = 184, .ascii_text = 48, .other_text = 72},
    {.minor = 12, .runtime_interpreters = 40, .interpreter_threads = 72, .interpreter_gil = 384,
     .thread_id = 136, .thread_frame = 56,
     .frame_size = 72, .frame_previous = 8, .frame_instruction = 56, .frame_owner = 70,
     .code_name = 128, .code_file = 112, .code_table = 136, .code_first_line = 68,
     .code_instructions = 192, .ascii_text = 40, .other_text = 56},
    {.minor = 13, .frame_size = 72, .ascii_text = 40, .other_text = 56},
    {.minor = 14, .frame_size = 80, .ascii_text = 40, .other_text = 56},
};
/* clang-format on */

#define MEMBER(name) offsetof(struct python_layout, name)
#define FIRST_SELF_DESCRIBED 13

/* From 3.13 the runtime begins with _Py_DebugOffsets. These are the places in that, by version. */
static const struct {
    size_t member;
    uint16_t places[2];
} described_members[] = {
    {MEMBER(runtime_interpreters), {40, 40}}, {MEMBER(interpreter_next), {64, 64}},
    {MEMBER(interpreter_threads), {72, 72}},  {MEMBER(interpreter_gil), {112, 120}},
    {MEMBER(thread_frame), {184, 208}},       {MEMBER(thread_id), {192, 216}},
    {MEMBER(frame_previous), {232, 256}},     {MEMBER(frame_code), {240, 264}},
    {MEMBER(frame_instruction), {248, 272}},  {MEMBER(frame_owner), {264, 288}},
    {MEMBER(code_file), {280, 320}},          {MEMBER(code_name), {296, 336}},
    {MEMBER(code_table), {304, 344}},         {MEMBER(code_first_line), {312, 352}},
    {MEMBER(code_instructions), {344, 384}},
};

bool python_build_may_be_at(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *python = strstr(name, "python");
    /* An extension is called NAME.cpython-311-x86_64-linux-gnu.so. */
    return python && !strstr(name, ".cpython-");
}

/* Those that the file does not define stay zeroed. */
static void find_symbols(const struct elf_file *file, GElf_Sym found[SYMBOL_COUNT])
{
    Elf *elf = elf_file_handle(file);
    Elf_Scn *section = NULL;
    GElf_Shdr header = {0};
    while (header.sh_type != SHT_DYNSYM && (section = elf_nextscn(elf, section)))
        gelf_getshdr(section, &header);
    Elf_Data *symbols = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; symbols && gelf_getsym(symbols, i, &symbol); i++) {
        const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
        for (size_t j = 0; name && symbol.st_shndx != SHN_UNDEF && j < SYMBOL_COUNT; j++)
            if (strcmp(name, symbol_names[j]) == 0)
                found[j] = symbol;
    }
}

/* As PY_VERSION_HEX has it, or 0 if it is older than 3.9. */
static uint32_t read_version(const struct elf_file *file, const GElf_Sym *symbols)
{
    if (symbols[HEX_VERSION].st_value) {
        struct cursor version = elf_file_read_at_address(file, symbols[HEX_VERSION].st_value);
        return cursor_u32(&version);
    }
    return symbols[SINCE_3_10].st_value ? 0x030a00f0 : symbols[SINCE_3_9].st_value ? 0x030900f0 : 0;
}

static bool read_debug_offsets(struct cursor runtime, struct python_layout *layout)
{
    if (runtime.left < strlen(OFFSETS_COOKIE) ||
        memcmp(runtime.next, OFFSETS_COOKIE, strlen(OFFSETS_COOKIE)) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(described_members); i++) {
        struct cursor place = runtime;
        cursor_take(&place, described_members[i].places[layout->minor - FIRST_SELF_DESCRIBED]);
        const uint64_t offset = cursor_u64(&place);
        if (place.failed || offset > UINT16_MAX)
            return false;
        memcpy((char *)layout + described_members[i].member, &(uint16_t){(uint16_t)offset},
               sizeof(uint16_t));
    }
    return layout->frame_owner < layout->frame_size;
}

int python_build_read(const struct elf_file *file, struct python_build *build, struct error *error)
{
    GElf_Sym symbols[SYMBOL_COUNT] = {0};
    find_symbols(file, symbols);
    /* A program that is linked with libpython may have a copy of some data, but not this code. */
    if (!symbols[IN_ANY_VERSION].st_value)
        return error_set(error, -ENOENT, "no Python");

    const uint32_t version = read_version(file, symbols);
    const unsigned major = version >> 24, minor = version >> 16 & 0xff, level = version >> 4 & 0xf;
    if (version == 0)
        return error_set(error, -ENOTSUP, "a Python older than 3.%d", OLDEST_MINOR);
    if (major != 3 || minor - OLDEST_MINOR >= COUNT_OF(layouts))
        return error_set(error, -ENOTSUP, "Python %u.%u", major, minor);

    const GElf_Ehdr *header = elf_file_header(file);
    const char *kind = level < RELEASE_CANDIDATE                  ? "preview"
                       : header->e_ident[EI_CLASS] != ELFCLASS64  ? "32-bit build"
                       : symbols[IN_FREE_THREADED_BUILD].st_value ? "free-threaded build"
                       : symbols[IN_DEBUG_BUILD].st_value || symbols[IN_TRACING_BUILD].st_value
                           ? "debug build"
                           : NULL;
    if (kind)
        return error_set(error, -ENOTSUP, "a %s of Python 3.%u", kind, minor);

    const uint64_t evaluator = symbols[EVALUATOR].st_value;
    struct python_build found = {
        .evaluator_size = symbols[EVALUATOR].st_size,
        .interpreter = {.runtime = symbols[RUNTIME].st_value - evaluator,
                        .code_type = symbols[CODE_TYPE].st_value - evaluator,
                        .text_type = symbols[TEXT_TYPE].st_value - evaluator,
                        .bytes_type = symbols[BYTES_TYPE].st_value - evaluator,
                        .layout = layouts[minor - OLDEST_MINOR]}};
    bool is_known = elf_file_offset(file, evaluator, &found.evaluator_offset);
    for (size_t i = EVALUATOR; i <= BYTES_TYPE; i++)
        is_known &= symbols[i].st_value != 0;
    if (is_known && minor >= FIRST_SELF_DESCRIBED)
        is_known = read_debug_offsets(elf_file_read_at_address(file, symbols[RUNTIME].st_value),
                                      &found.interpreter.layout);
    if (!is_known)
        return error_set(error, -ENOTSUP, "an unusual build of Python 3.%u", minor);
    *build = found;
    return 0;
}
