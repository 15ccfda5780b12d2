#include "lib/elf/elf_functions.h"

#include <errno.h>
#include <stdio.h>

#include "lib/base/bisect.h"
#include "lib/elf/frame_bounds.h"
#include "lib/elf/go_table.h"
#include "lib/elf/plt.h"

#define STUB_SUFFIX "@plt"

enum {
    MAX_LABELS_IN_FUNCTION = 4096,
};

/* What cannot be visited until all symbols have been seen. */
struct walk {
    const struct elf_file *file;
    elf_function_visitor *visit;
    void *context;
    elf_function_table unsized;  /* by offset; each reaches as far as it still may */
    elf_function_table indirect; /* IFUNCs, which give their names to stubs */
};

/* How many of a sorted table begin at or before the offset. */
static size_t rank_of(const elf_function_table *table, uint64_t offset)
{
    return BISECT(i, table->count, table->items[i].offset <= offset);
}

static int add_function(void *table, const struct elf_function *function)
{
    return ARRAY_PUSH((elf_function_table *)table, *function) ? 0 : -ENOMEM;
}

/* The bytes from a symbol to the end of its section, if that holds code. */
static uint64_t room_after(Elf *elf, const GElf_Sym *symbol)
{
    GElf_Shdr header;
    if (!gelf_getshdr(elf_getscn(elf, symbol->st_shndx), &header) ||
        !(header.sh_flags & SHF_EXECINSTR) || symbol->st_value - header.sh_addr >= header.sh_size)
        return 0;
    return header.sh_addr + header.sh_size - symbol->st_value;
}

/* Assemblers and linkers leave marks such as ARM's "$x", ".L3" and "__start_SECTION". */
static bool is_mark(const char *name)
{
    return name[0] == '$' || name[0] == '.' || strncmp(name, "__start_", strlen("__start_")) == 0;
}

/* Visits a table's symbols that have a size, or those that have none. */
static int visit_symbols(struct walk *walk, const struct elf_file *source, uint32_t table_type,
                         bool sized, elf_function_visitor *visit, void *context)
{
    Elf *elf = source ? elf_file_handle(source) : NULL;
    Elf_Scn *section = NULL;
    GElf_Shdr header = {0};
    while (header.sh_type != table_type && (section = elf_nextscn(elf, section)))
        gelf_getshdr(section, &header);
    Elf_Data *symbols = elf_getdata(section, NULL);
    const uint64_t mode_bit = elf_file_header(walk->file)->e_machine == EM_ARM; /* marks Thumb */
    int result = 0;
    GElf_Sym symbol;
    for (int i = 0; result >= 0 && symbols && gelf_getsym(symbols, i, &symbol); i++) {
        const unsigned type = GELF_ST_TYPE(symbol.st_info);
        struct elf_function function = {.binding = GELF_ST_BIND(symbol.st_info),
                                        .is_indirect = type == STT_GNU_IFUNC,
                                        .is_label = type == STT_NOTYPE && !sized};
        symbol.st_value &= ~mode_bit;
        if ((symbol.st_size > 0) != sized || symbol.st_shndx == SHN_UNDEF ||
            (type != STT_FUNC && type != STT_NOTYPE && !function.is_indirect) ||
            !elf_file_offset(walk->file, symbol.st_value, &function.offset))
            continue;
        function.size = sized ? symbol.st_size : room_after(elf, &symbol);
        function.name = elf_strptr(elf, header.sh_link, symbol.st_name);
        if (function.size > 0 && function.name && *function.name &&
            !(function.is_label && is_mark(function.name)))
            result = visit(context, &function);
    }
    return result;
}

/* The file that has the full table of symbols, or NULL. */
static const struct elf_file *with_symbols(const struct elf_file *file,
                                           const struct elf_file *debug)
{
    if (debug && elf_file_has_section(debug, ".symtab"))
        return debug;
    return elf_file_has_section(file, ".symtab") ? file : NULL;
}

/* Exported names are visited too: other tables lack them, or have them only with versions. */
static int visit_tables(struct walk *walk, const struct elf_file *full, bool sized,
                        elf_function_visitor *visit, void *context)
{
    const int result = visit_symbols(walk, full ? full : elf_file_mini_debug_info(walk->file),
                                     SHT_SYMTAB, sized, visit, context);
    return result < 0 ? result : visit_symbols(walk, walk->file, SHT_DYNSYM, sized, visit, context);
}

/* Ends the symbols without a size that come just before the offset there. */
static void end_unsized_at(struct walk *walk, uint64_t offset)
{
    struct elf_function *unsized = walk->unsized.items;
    const size_t end = offset > 0 ? rank_of(&walk->unsized, offset - 1) : 0;
    for (size_t i = end; i-- > 0 && end - i <= MAX_LABELS_IN_FUNCTION &&
                         unsized[i].size > offset - unsized[i].offset;)
        unsized[i].size = offset - unsized[i].offset;
}

/* A symbol without a size inside a function is only a place in it, and is dropped. */
static int visit_sized(void *context, const struct elf_function *function)
{
    struct walk *walk = context;
    end_unsized_at(walk, function->offset);
    const size_t end = rank_of(&walk->unsized, function->offset + function->size - 1);
    for (size_t i = end; i-- > 0 && end - i <= MAX_LABELS_IN_FUNCTION &&
                         walk->unsized.items[i].offset >= function->offset;)
        walk->unsized.items[i].size = 0;
    if (function->is_indirect && add_function(&walk->indirect, function) < 0)
        return -ENOMEM;
    return walk->visit(walk->context, function);
}

static int visit_go_functions(struct walk *walk)
{
    CLEANUP(go_table_free_pointer) struct go_table *table = go_table_open(walk->file);
    int result = 0;
    struct go_function go;
    for (size_t i = 0; result >= 0 && table && i < go_table_count(table); i++)
        if (go_table_function(table, i, &go))
            result = visit_sized(
                walk, &(struct elf_function){go.offset, go.size, go.name, .binding = STB_GLOBAL});
    return result;
}

/* Keeps the first of each place in a sorted table. */
static void drop_aliases(elf_function_table *table)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(function, table)
        if (kept == 0 || table->items[kept - 1].offset != function->offset)
            table->items[kept++] = *function;
    table->count = kept;
}

static int visit_stubs(struct walk *walk)
{
    ARRAY_SORT(&walk->indirect, elf_function_compare);
    drop_aliases(&walk->indirect);
    plt_stub_list stubs = {0};
    int result = plt_find_stubs(walk->file, &stubs);
    ARRAY_FOR_EACH(stub, &stubs) {
        const struct elf_function *own = elf_function_table_find(&walk->indirect, stub->resolver);
        const char *name = stub->name ? stub->name : own ? own->name : "";
        if (result >= 0 && *name)
            result = visit_sized(
                walk, &(struct elf_function){stub->offset, stub->size, name, .is_stub = true});
    }
    ARRAY_FREE(&stubs);
    return result;
}

static int end_unsized_at_bounds(void *walk, uint64_t offset, uint64_t size)
{
    end_unsized_at(walk, offset);
    end_unsized_at(walk, offset + size);
    return 0;
}

static int collect_unsized(struct walk *walk, const struct elf_file *full)
{
    const int result = visit_tables(walk, full, false, add_function, &walk->unsized);
    ARRAY_SORT(&walk->unsized, elf_function_compare);
    uint64_t next = UINT64_MAX;
    for (size_t i = walk->unsized.count; i-- > 0;) {
        struct elf_function *function = &walk->unsized.items[i];
        function->size = MIN(function->size, next - function->offset);
        if (i > 0 && function[-1].offset != function->offset)
            next = function->offset;
    }
    return result;
}

int elf_file_visit_functions(const struct elf_file *file, const struct elf_file *debug,
                             elf_function_visitor *visit, void *context)
{
    struct walk walk = {file, visit, .context = context};
    const struct elf_file *full = with_symbols(file, debug);
    int result = collect_unsized(&walk, full);
    if (result >= 0)
        result = visit_tables(&walk, full, true, visit_sized, &walk);
    if (result >= 0 && !full)
        result = visit_go_functions(&walk);
    if (result >= 0)
        result = visit_stubs(&walk);
    /* The next function may be one whose name was stripped. */
    if (walk.unsized.count > 0)
        frame_bounds_visit(file, end_unsized_at_bounds, &walk);
    ARRAY_FOR_EACH(function, &walk.unsized)
        if (result >= 0 && function->size > 0)
            result = visit(context, function);
    ARRAY_FREE(&walk.unsized);
    ARRAY_FREE(&walk.indirect);
    return result;
}

const char *elf_function_name(const struct elf_function *function, char storage[ELF_MAX_NAME + 1])
{
    /* Go has '@' within names, as in a module's version. */
    const char *name = function->name, *at = *name ? strchr(name + 1, '@') : NULL;
    const bool has_version = at && !memchr(name, '/', (size_t)(at - name));
    const size_t length = has_version ? (size_t)(at - name) : strlen(name);
    snprintf(storage, ELF_MAX_NAME + 1, "%.*s%s", (int)MIN(length, ELF_MAX_NAME), name,
             function->is_stub ? STUB_SUFFIX : "");
    return storage;
}

static int take_size_if_at(void *context, uint64_t offset, uint64_t size)
{
    struct elf_function *function = context;
    if (offset == function->offset)
        function->size = size;
    return 0;
}

bool elf_file_follow_jump(const struct elf_file *file, struct elf_function *function)
{
    static const uint32_t endbr64 = 0xfa1e0ff3;
    struct cursor code = elf_file_read(file, function->offset, function->size);
    if (elf_file_header(file)->e_machine != EM_X86_64 ||
        (code.left > 5 && cursor_u32(&code) != endbr64))
        return false;
    const uint8_t opcode = cursor_u8(&code);
    const size_t width = opcode == 0xe9 ? 4 : 1;
    const uint64_t distance = sign_extend(cursor_fixed(&code, width), width);
    if ((opcode != 0xe9 && opcode != 0xeb) || code.failed)
        return false;
    function->offset += function->size + distance;
    function->size = 0;
    frame_bounds_visit(file, take_size_if_at, function);
    return function->size > 0;
}

bool elf_function_is_preferred(const struct elf_function *candidate,
                               const struct elf_function *other)
{
    int order = COMPARE(candidate->size == 0, other->size == 0);
    if (!order)
        order = COMPARE(candidate->is_label, other->is_label);
    if (!order)
        order = COMPARE(strchr(candidate->name, '@') != NULL, strchr(other->name, '@') != NULL);
    if (!order)
        order = COMPARE(strspn(candidate->name, "_"), strspn(other->name, "_"));
    if (!order)
        order = COMPARE(candidate->binding == STB_LOCAL, other->binding == STB_LOCAL);
    if (!order)
        order = COMPARE(strlen(candidate->name), strlen(other->name));
    return (order ? order : strcmp(candidate->name, other->name)) < 0;
}

int elf_function_compare(const void *left_pointer, const void *right_pointer)
{
    const struct elf_function *left = left_pointer, *right = right_pointer;
    if (left->offset != right->offset)
        return COMPARE(left->offset, right->offset);
    return elf_function_is_preferred(right, left) - elf_function_is_preferred(left, right);
}

struct gaps {
    const elf_function_table *named;
    elf_function_table unnamed;
};

/* Keeps the part of a function that comes before the first name in it. */
static int add_if_unnamed(void *context, uint64_t offset, uint64_t size)
{
    struct gaps *gaps = context;
    if (elf_function_table_find(gaps->named, offset))
        return 0;
    const size_t next = rank_of(gaps->named, offset);
    if (next < gaps->named->count)
        size = MIN(size, gaps->named->items[next].offset - offset);
    return add_function(&gaps->unnamed, &(struct elf_function){offset, size, .name = ""});
}

int elf_function_table_load(elf_function_table *table, const struct elf_file *file,
                            const struct elf_file *debug)
{
    table->count = 0;
    int result = elf_file_visit_functions(file, debug, add_function, table);
    ARRAY_SORT(table, elf_function_compare);
    drop_aliases(table);
    struct gaps gaps = {.named = table};
    if (result >= 0)
        result = frame_bounds_visit(file, add_if_unnamed, &gaps);
    ARRAY_FOR_EACH(function, &gaps.unnamed)
        if (result >= 0)
            result = add_function(table, function);
    if (gaps.unnamed.count > 0) {
        ARRAY_SORT(table, elf_function_compare);
        drop_aliases(table);
    }
    ARRAY_FREE(&gaps.unnamed);
    if (result < 0)
        table->count = 0;
    return result;
}

const struct elf_function *elf_function_table_find(const elf_function_table *table, uint64_t offset)
{
    const size_t rank = rank_of(table, offset);
    const struct elf_function *function = rank > 0 ? &table->items[rank - 1] : NULL;
    return function && offset - function->offset < function->size ? function : NULL;
}
