#include "lib/elf/go_table.h"

#include "lib/base/bisect.h"
enum {
    HEADER_SIZE = 8,
    MAX_STEPS = 1 << 18, /* through the values of one function */
    INLINE_INDEX_TABLE = 2,
    MODULE_TEXT_WORD = 22,
};

/* The 32-bit members of a function's record, after its entry. */
enum member {
    MEMBER_NAME = 0,
    MEMBER_FRAME_SIZES = 3,
    MEMBER_FILES,
    MEMBER_LINES,
    MEMBER_TABLE_COUNT,
    MEMBER_UNIT,
};

struct layout {
    uint32_t magic;
    bool has_parts;         /* the header locates names, files and values; before, they are mixed */
    bool is_relative;       /* code and data are given by 32-bit offsets, not by pointers */
    uint8_t members;        /* the last has four single bytes: kind, flags, padding, data count */
    uint8_t inline_data;    /* which of a function's data lists its inlined calls */
    uint8_t call_size;      /* of an entry of that list */
    uint8_t call_name;      /* where in the entry the name is; the place of the call follows */
    uint8_t module_data_at; /* the word of the module's record that data offsets start from */
};

static const struct layout layouts[] = {
    {0xfffffffb, false, false, 8, 4, 20, 12, 0}, /* Go 1.2 */
    {0xfffffffa, true, false, 9, 3, 20, 12, 0},  /* Go 1.16 */
    {0xfffffff0, true, true, 9, 3, 20, 12, 38},  /* Go 1.18 */
    {0xfffffff1, true, true, 10, 3, 16, 4, 40},  /* Go 1.20 */
};

struct go_table {
    const struct elf_file *file;
    const struct layout *layout;
    size_t word;       /* the size of a pointer */
    size_t entry_size; /* of a function's address, and of the offset of its record */
    uint8_t quantum;   /* of the lengths of instructions */
    size_t count;
    uint64_t text; /* the addresses that relative layouts count from */
    uint64_t data;
    struct cursor index; /* for each function, its address and its record; then the end address */
    struct cursor records;
    struct cursor names;
    struct cursor units; /* for each file number, where its name is */
    struct cursor files;
    struct cursor values;
};

static struct cursor skip(struct cursor cursor, uint64_t size)
{
    cursor_take(&cursor, size);
    return cursor;
}

static uint64_t number_at(struct cursor cursor, uint64_t position, size_t size)
{
    cursor_take(&cursor, position);
    return cursor_fixed(&cursor, size);
}

static const char *text_at(struct cursor cursor, uint64_t position)
{
    cursor_take(&cursor, position);
    return cursor_string(&cursor);
}

static uint64_t entry_of(const struct go_table *table, size_t index)
{
    return table->text +
           number_at(table->index, (uint64_t)index * 2 * table->entry_size, table->entry_size);
}

/* Fills `address` or `addend`, whichever is 0, from the relocation that has the other. */
static int complete_relocation(void *context, const struct elf_relocation *relocation)
{
    struct elf_relocation *wanted = context;
    const bool is_wanted = wanted->address ? wanted->address == relocation->address
                                           : wanted->addend == relocation->addend;
    if (is_wanted)
        *wanted = *relocation;
    return is_wanted;
}

/* Some linkers leave a pointer 0, for the loader to fill. */
static uint64_t pointer_at(const struct go_table *table, uint64_t address)
{
    struct elf_relocation word = {
        .address = address,
        .addend = number_at(elf_file_read_at_address(table->file, address), 0, table->word)};
    if (word.addend == 0)
        elf_file_visit_relocations(table->file, complete_relocation, &word);
    return word.addend;
}

/* The runtime's record of the module begins with pointers to the table and to its names. */
static uint64_t find_module(const struct go_table *table, uint64_t header, uint64_t names)
{
    static const char *const homes[] = {".go.module", ".noptrdata"};
    for (size_t i = 0; i < COUNT_OF(homes); i++) {
        const struct elf_section home = elf_file_section(table->file, homes[i]);
        for (struct cursor rest = home.contents; rest.left > 0;)
            if (cursor_fixed(&rest, table->word) == header &&
                number_at(rest, 0, table->word) == names)
                return home.address + home.contents.left - rest.left - table->word;
    }
    struct elf_relocation first = {.addend = header};
    elf_file_visit_relocations(table->file, complete_relocation, &first);
    return first.address && pointer_at(table, first.address + table->word) == names ? first.address
                                                                                    : 0;
}

static void locate_parts(struct go_table *table, struct cursor whole, struct cursor header)
{
    if (!table->layout->has_parts) {
        table->index = header;
        table->records = table->names = table->files = table->values = whole;
        table->units =
            skip(whole, number_at(header, (2 * (uint64_t)table->count + 1) * table->word, 4));
        return;
    }
    cursor_take(&header, (table->layout->is_relative ? 2 : 1) * table->word);
    struct cursor *const parts[] = {&table->names, &table->units, &table->files, &table->values,
                                    &table->records};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = skip(whole, cursor_fixed(&header, table->word));
    table->index = table->records;
}

/* Whether the bytes begin like a table, and have room for all its functions. */
static bool read_header(struct go_table *table, struct cursor whole)
{
    struct cursor header = whole;
    const uint32_t magic = cursor_u32(&header);
    table->layout = NULL;
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i].magic == magic)
            table->layout = &layouts[i];
    if (!table->layout || cursor_u16(&header) != 0)
        return false;
    table->quantum = cursor_u8(&header);
    table->word = cursor_u8(&header);
    if (table->quantum == 0 || table->quantum > 4 || (table->word != 4 && table->word != 8))
        return false;
    table->entry_size = table->layout->is_relative ? 4 : table->word;
    table->count = (uint32_t)cursor_fixed(&header, table->word);
    locate_parts(table, whole, header);
    return table->count > 0 && table->count < table->index.left / (2 * table->entry_size);
}

/* A C linker merges the table of a position-independent program into other data. */
static uint64_t find_header(struct go_table *table)
{
    static const char *const homes[] = {".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"};
    for (size_t i = 0; i < COUNT_OF(homes); i++) {
        const struct elf_section home = elf_file_section(table->file, homes[i]);
        for (size_t at = 0; at + HEADER_SIZE < home.contents.left; at += 4)
            if (read_header(table, skip(home.contents, at)))
                return home.address + at;
    }
    return 0;
}

struct go_table *go_table_open(const struct elf_file *file)
{
    /* Only Go has this section, so other programs are spared the search. */
    if (!elf_file_has_section(file, ".noptrdata"))
        return NULL;
    struct go_table table = {.file = file};
    const uint64_t header = find_header(&table);
    if (header == 0)
        return NULL;
    if (table.layout->is_relative) {
        const uint64_t words = header + HEADER_SIZE;
        const uint64_t names =
            header + number_at(elf_file_read_at_address(file, words), 3 * table.word, table.word);
        const uint64_t module = find_module(&table, header, names);
        /* Since Go 1.26 the header no longer says where the code is. */
        table.text = pointer_at(&table, module ? module + MODULE_TEXT_WORD * table.word
                                               : words + 2 * table.word);
        if (module)
            table.data = pointer_at(&table, module + table.layout->module_data_at * table.word);
        if (table.text == 0)
            return NULL;
    }
    struct go_table *copy = malloc(sizeof *copy);
    return copy ? memcpy(copy, &table, sizeof table) : NULL;
}

void go_table_free(struct go_table *table)
{
    free(table);
}

size_t go_table_count(const struct go_table *table)
{
    return table->count;
}

/* At the first member. */
static struct cursor record_of(const struct go_table *table, size_t index)
{
    const size_t size = table->entry_size;
    return skip(
        skip(table->records, number_at(table->index, (2 * (uint64_t)index + 1) * size, size)),
        size);
}

static uint32_t member_of(struct cursor record, uint64_t member)
{
    return (uint32_t)number_at(record, 4 * member, 4);
}

bool go_table_function(const struct go_table *table, size_t index, struct go_function *function)
{
    const struct cursor record = record_of(table, index);
    const uint64_t entry = entry_of(table, index), end = entry_of(table, index + 1);
    uint64_t last;
    *function = (struct go_function){.size = end - entry,
                                     .name = text_at(table->names, member_of(record, MEMBER_NAME)),
                                     .index = index};
    if (table->layout->has_parts)
        function->flags = (uint8_t)number_at(record, 4 * table->layout->members - 3U, 1);
    return !record.failed && end > entry && *function->name &&
           elf_file_offset(table->file, entry, &function->offset) &&
           elf_file_offset(table->file, end - 1, &last);
}

bool go_table_find(const struct go_table *table, uint64_t offset, struct go_function *function)
{
    uint64_t address;
    if (!elf_file_address(table->file, offset, &address))
        return false;
    const size_t low = BISECT(i, table->count, entry_of(table, i) <= address);
    return low > 0 && go_table_function(table, low - 1, function) &&
           offset - function->offset < function->size;
}

/*
 * A function's values are pairs: how the value changes, and for how many instructions it then
 * holds. Gives -1 where there is none. `chain` may be NULL; it is narrowed to the value's stretch.
 */
static int32_t value_at(const struct go_table *table, const struct go_function *function,
                        uint32_t values, uint64_t offset, struct source_chain *chain)
{
    struct cursor in = skip(table->values, values);
    uint32_t value = UINT32_MAX;
    uint64_t from = function->offset;
    for (size_t step = 0; values != 0 && step < MAX_STEPS; step++) {
        const uint64_t change = cursor_varint(&in);
        const uint64_t until = from + (uint32_t)cursor_varint(&in) * (uint64_t)table->quantum;
        if (in.failed || (change == 0 && step > 0))
            break;
        value += (uint32_t)zigzag_decode(change);
        if (chain)
            source_chain_cut(chain, offset, until);
        if (offset < until)
            return (int32_t)value;
        from = until;
    }
    return -1;
}

bool go_table_frame_size(const struct go_table *table, const struct go_function *function,
                         uint64_t offset, uint32_t *size)
{
    const uint32_t values = member_of(record_of(table, function->index), MEMBER_FRAME_SIZES);
    const int32_t value = value_at(table, function, values, offset, NULL);
    if (value >= 0)
        *size = (uint32_t)value;
    return value >= 0;
}

/* The members are followed by the places of more values, and then by those of the data. */
static struct cursor inlined_calls(const struct go_table *table, struct cursor record)
{
    const struct layout *layout = table->layout;
    const uint32_t tables = member_of(record, MEMBER_TABLE_COUNT);
    if (tables <= INLINE_INDEX_TABLE ||
        number_at(record, 4 * layout->members - 1U, 1) <= layout->inline_data)
        return (struct cursor){.failed = true};
    struct cursor data = skip(record, 4 * ((uint64_t)layout->members + tables));
    cursor_take(&data, (table->records.left - data.left) % table->entry_size);
    const uint64_t place =
        number_at(data, layout->inline_data * table->entry_size, table->entry_size);
    if (layout->is_relative && (table->data == 0 || place == UINT32_MAX))
        return (struct cursor){.failed = true};
    return elf_file_read_at_address(table->file, table->data + place);
}

static struct source_position position_at(const struct go_table *table,
                                          const struct go_function *function, uint64_t offset,
                                          struct source_chain *chain)
{
    const struct cursor record = record_of(table, function->index);
    const int32_t file = value_at(table, function, member_of(record, MEMBER_FILES), offset, chain);
    const int32_t line = value_at(table, function, member_of(record, MEMBER_LINES), offset, chain);
    if (file < 0 || line < 0)
        return (struct source_position){"", "", "", 0};
    const uint64_t unit = table->layout->has_parts ? member_of(record, MEMBER_UNIT) : 0;
    return (struct source_position){
        "", "", text_at(table->files, member_of(table->units, unit + (uint64_t)file)),
        (uint32_t)line};
}

/* Each inlined call names an instruction that has the position of the call itself. */
bool go_table_source(const struct go_table *table, const struct go_function *function,
                     uint64_t offset, struct source_chain *chain)
{
    const struct layout *layout = table->layout;
    const struct cursor record = record_of(table, function->index);
    const struct cursor calls = inlined_calls(table, record);
    const uint32_t indexes =
        calls.failed ? 0 : member_of(record, (uint64_t)layout->members + INLINE_INDEX_TABLE);
    chain->from = function->offset;
    chain->until = function->offset + function->size;
    chain->depth = 0;
    for (struct source_chain *bounds = chain; chain->depth < SOURCE_MAX_DEPTH; bounds = NULL) {
        struct source_position *position = &chain->positions[chain->depth++];
        *position = position_at(table, function, offset, bounds);
        const int32_t index = value_at(table, function, indexes, offset, bounds);
        if (index < 0)
            return *position->file;
        struct cursor call = skip(calls, (uint64_t)index * layout->call_size + layout->call_name);
        const uint32_t name = cursor_u32(&call), caller = cursor_u32(&call);
        position->function = text_at(table->names, name);
        if (call.failed || caller >= function->size || !*position->function)
            return false;
        offset = function->offset + caller;
    }
    return false;
}
