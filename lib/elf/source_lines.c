#include "lib/elf/source_lines.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "lib/base/bisect.h"
#include "lib/elf/go_table.h"

enum {
    MAX_NESTING = 256,
    MAX_ENTRIES = 1 << 22, /* that one lookup visits */
    MAX_PATH_PART = 2048,
};

/* Addresses that a compilation unit or a function covers. */
struct span {
    uint64_t from;
    uint64_t until;
    Dwarf_Die die;
    uint32_t unit; /* for a unit's span, its index */
};

typedef ARRAY(struct span) span_list;

struct unit {
    bool is_read;
    span_list functions;
};

struct source_lines {
    const struct elf_file *file;
    const struct elf_file *dwarf_file;
    const struct elf_file *shared_file;
    struct go_table *go;

    bool has_tried_dwarf; /* it is opened only for code that is not Go's */
    Dwarf *dwarf;
    Dwarf *shared;
    span_list unit_spans;
    ARRAY(struct unit) units;
    size_t entries_left;
};

uint64_t source_lines_unpacked_size(const struct elf_file *file)
{
    Elf *elf = file ? elf_file_handle(file) : NULL;
    uint64_t size = 0;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_flags & SHF_ALLOC)
            continue;
        GElf_Chdr packed;
        struct cursor old_style = elf_file_read(file, header.sh_offset, 12);
        old_style.big_endian = true;
        const uint32_t magic = cursor_u32(&old_style);
        const uint64_t old_size = cursor_u64(&old_style);
        if (header.sh_flags & SHF_COMPRESSED && gelf_getchdr(section, &packed))
            size += MIN(packed.ch_size, UINT32_MAX);
        else if (magic == 0x5a4c4942) /* "ZLIB", as in .zdebug_info */
            size += MIN(old_size, UINT32_MAX);
    }
    return size;
}

struct source_lines *source_lines_new(const struct elf_file *file, const struct elf_file *dwarf,
                                      const struct elf_file *shared)
{
    struct source_lines *lines = malloc(sizeof *lines);
    if (lines)
        *lines = (struct source_lines){file, dwarf, shared, .go = go_table_open(file)};
    return lines;
}

void source_lines_free(struct source_lines *lines)
{
    if (!lines)
        return;
    ARRAY_FOR_EACH(unit, &lines->units)
        ARRAY_FREE(&unit->functions);
    ARRAY_FREE(&lines->units);
    ARRAY_FREE(&lines->unit_spans);
    dwarf_end(lines->dwarf);
    dwarf_end(lines->shared);
    go_table_free(lines->go);
    free(lines);
}

static bool may_go_on(struct source_lines *lines)
{
    return lines->entries_left > 0 && lines->entries_left-- > 0;
}

/* A linker gives the functions that it discards an address near 0, where real code may be too. */
static void add_spans(struct source_lines *lines, Dwarf_Die *die, uint32_t unit, span_list *spans)
{
    Dwarf_Addr base, from, until;
    uint64_t offset;
    for (ptrdiff_t at = 0;
         may_go_on(lines) && (at = dwarf_ranges(die, at, &base, &from, &until)) > 0;)
        if (from > 1 && from < until && elf_file_offset(lines->file, from, &offset))
            (void)ARRAY_PUSH(spans, (struct span){from, until, *die, unit});
}

static int compare_spans(const void *left_pointer, const void *right_pointer)
{
    const struct span *left = left_pointer, *right = right_pointer;
    /* Of equal ones, as the linker makes of a C++ template's copies, the first unit's is real. */
    return left->from != right->from ? COMPARE(left->from, right->from)
                                     : COMPARE(right->unit, left->unit);
}

/* The span that holds the address, or NULL. Either way the chain is cut to what is alike. */
static struct span *find_span(const span_list *spans, uint64_t address, struct source_chain *chain)
{
    const size_t low = BISECT(i, spans->count, spans->items[i].from <= address);
    if (low < spans->count)
        source_chain_cut(chain, address, spans->items[low].from);
    if (low == 0)
        return NULL;
    struct span *span = &spans->items[low - 1];
    source_chain_cut(chain, address, span->from);
    source_chain_cut(chain, address, span->until);
    return address < span->until ? span : NULL;
}

/* Units are asked for their addresses, since not every compiler writes .debug_aranges. */
static void open_dwarf(struct source_lines *lines)
{
    lines->has_tried_dwarf = true;
    if (!lines->dwarf_file)
        return;
    lines->dwarf = dwarf_begin_elf(elf_file_handle(lines->dwarf_file), DWARF_C_READ, NULL);
    if (lines->dwarf && lines->shared_file)
        lines->shared = dwarf_begin_elf(elf_file_handle(lines->shared_file), DWARF_C_READ, NULL);
    if (lines->shared)
        dwarf_setalt(lines->dwarf, lines->shared);
    Dwarf_Die die;
    for (Dwarf_CU *unit = NULL;
         may_go_on(lines) &&
         dwarf_get_units(lines->dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0 &&
         ARRAY_PUSH(&lines->units, (struct unit){0});)
        add_spans(lines, &die, (uint32_t)lines->units.count - 1, &lines->unit_spans);
    ARRAY_SORT(&lines->unit_spans, compare_spans);
}

/* A walk over the entries below one, in order, that enters only those that it is told to. */
struct descent {
    Dwarf_Die path[MAX_NESTING];
    size_t depth;
};

static Dwarf_Die *next_entry(struct source_lines *lines, struct descent *descent, bool enters)
{
    Dwarf_Die *path = descent->path;
    if (!may_go_on(lines))
        return NULL;
    if (enters && descent->depth + 1 < MAX_NESTING &&
        dwarf_child(&path[descent->depth], &path[descent->depth + 1]) == 0)
        return &path[++descent->depth];
    for (; descent->depth > 0; descent->depth--)
        if (dwarf_siblingof(&path[descent->depth], &path[descent->depth]) == 0)
            return &path[descent->depth];
    return NULL;
}

/* Functions stand in namespaces and types, and lambdas within other functions. */
static void read_functions(struct source_lines *lines, const Dwarf_Die *top, struct unit *unit)
{
    unit->is_read = true;
    struct descent descent = {.path = {*top}};
    for (Dwarf_Die *die; (die = next_entry(lines, &descent, true));)
        if (dwarf_tag(die) == DW_TAG_subprogram)
            add_spans(lines, die, 0, &unit->functions);
    ARRAY_SORT(&unit->functions, compare_spans);
}

static bool holds(struct source_lines *lines, Dwarf_Die *die, uint64_t address,
                  struct source_chain *chain)
{
    Dwarf_Addr base, from, until;
    for (ptrdiff_t at = 0;
         may_go_on(lines) && (at = dwarf_ranges(die, at, &base, &from, &until)) > 0;) {
        if (from >= until)
            continue;
        source_chain_cut(chain, address, from);
        source_chain_cut(chain, address, until);
        if (from <= address && address < until)
            return true;
    }
    return false;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    const char *text = dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
    return text ? text : "";
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name, Dwarf_Word otherwise)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    return dwarf_formudata(dwarf_attr(die, name, &attribute), &number) == 0 ? number : otherwise;
}

static const char *function_name(Dwarf_Die *die)
{
    static const unsigned kinds[] = {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name};
    const char *name = "";
    for (size_t i = 0; !*name && i < COUNT_OF(kinds); i++)
        name = text_of(die, kinds[i]);
    return name;
}

static void set_place(struct source_position *position, Dwarf_Die *unit, const char *file,
                      Dwarf_Word line)
{
    position->directory = text_of(unit, DW_AT_comp_dir);
    position->file = file ? file : "";
    position->line = (uint32_t)line;
}

/* Makes the chain, outermost first, of the calls that were inlined into the function. */
static void follow_calls(struct source_lines *lines, Dwarf_Die *unit, const Dwarf_Die *function,
                         uint64_t address, struct source_chain *chain)
{
    Dwarf_Files *files = NULL;
    dwarf_getsrcfiles(unit, &files, NULL);
    struct descent descent = {.path = {*function}};
    bool enters = true;
    for (Dwarf_Die *die;
         chain->depth < SOURCE_MAX_DEPTH && (die = next_entry(lines, &descent, enters));) {
        const int tag = dwarf_tag(die);
        enters = tag == DW_TAG_lexical_block;
        if (tag != DW_TAG_inlined_subroutine || !holds(lines, die, address, chain))
            continue;
        set_place(
            &chain->positions[chain->depth - 1], unit,
            dwarf_filesrc(files, (size_t)number_of(die, DW_AT_call_file, SIZE_MAX), NULL, NULL),
            number_of(die, DW_AT_call_line, 0));
        chain->positions[chain->depth++] = (struct source_position){function_name(die), "", "", 0};
        descent.path[0] = *die;
        descent.depth = 0;
        enters = true;
    }
}

static void find_line(Dwarf_Die *unit, uint64_t address, struct source_chain *chain)
{
    Dwarf_Lines *rows;
    size_t count, low = 0;
    Dwarf_Addr start;
    if (dwarf_getsrclines(unit, &rows, &count) != 0)
        return;
    for (size_t high = count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (dwarf_lineaddr(dwarf_onesrcline(rows, middle), &start) != 0)
            return;
        source_chain_cut(chain, address, start);
        if (start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    Dwarf_Line *row = low > 0 ? dwarf_onesrcline(rows, low - 1) : NULL;
    bool is_end;
    int line;
    if (dwarf_lineendsequence(row, &is_end) == 0 && !is_end && dwarf_lineno(row, &line) == 0)
        set_place(&chain->positions[chain->depth - 1], unit, dwarf_linesrc(row, NULL, NULL),
                  (Dwarf_Word)line);
}

/* An inlined call without a name is of no use, and what lies within it has no place to be. */
static void finish_chain(struct source_chain *chain)
{
    for (size_t i = 1; i < chain->depth; i++)
        if (!*chain->positions[i].function)
            chain->depth = i;
    if (chain->depth == 1 && !*chain->positions[0].file)
        chain->depth = 0;
    for (size_t i = 0; i < chain->depth / 2; i++) {
        const struct source_position outer = chain->positions[i];
        chain->positions[i] = chain->positions[chain->depth - 1 - i];
        chain->positions[chain->depth - 1 - i] = outer;
    }
}

static void find_in_dwarf(struct source_lines *lines, uint64_t address, struct source_chain *chain)
{
    lines->entries_left = MAX_ENTRIES;
    if (!lines->has_tried_dwarf)
        open_dwarf(lines);
    struct span *span = find_span(&lines->unit_spans, address, chain);
    if (!span)
        return;
    struct unit *unit = &lines->units.items[span->unit];
    if (!unit->is_read)
        read_functions(lines, &span->die, unit);
    chain->positions[chain->depth++] = (struct source_position){"", "", "", 0};
    const struct span *function = find_span(&unit->functions, address, chain);
    if (function)
        follow_calls(lines, &span->die, &function->die, address, chain);
    if (chain->depth < SOURCE_MAX_DEPTH)
        find_line(&span->die, address, chain);
    finish_chain(chain);
}

void source_lines_find(struct source_lines *lines, uint64_t offset, struct source_chain *chain)
{
    struct go_function go;
    uint64_t address;
    if (lines->go && go_table_find(lines->go, offset, &go)) {
        if (!go_table_source(lines->go, &go, offset, chain))
            chain->depth = 0;
        return;
    }
    const bool has_none = !lines->go && !lines->dwarf_file;
    chain->depth = 0;
    chain->from = has_none ? 0 : offset;
    chain->until = has_none ? UINT64_MAX : offset + 1;
    if (has_none || !elf_file_address(lines->file, offset, &address))
        return;
    /* Addresses and offsets run side by side only within a segment, and so within a page. */
    const uint64_t page = address / 4096 * 4096;
    chain->from = page;
    chain->until = page + 4096;
    find_in_dwarf(lines, address, chain);
    chain->from = offset - MIN(offset, address - chain->from);
    chain->until = offset + MAX(chain->until - address, 1);
}

void source_position_put_path(const struct source_position *position, struct buffer *out)
{
    /* libdw has already put a relative directory of DWARF 5 before some files. */
    const char *file = position->file, *directory = position->directory;
    const size_t length = strnlen(directory, MAX_PATH_PART);
    if (*file && *file != '/' && length > 0 &&
        !(strncmp(file, directory, length) == 0 && file[length] == '/')) {
        buffer_put(out, directory, length);
        buffer_put_byte(out, '/');
    }
    buffer_put(out, file, strnlen(file, MAX_PATH_PART));
    buffer_put_byte(out, 0);
}
