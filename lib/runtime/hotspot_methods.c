#include "lib/runtime/hotspot_methods.h"

#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define MAX_WEIGHT (32 * MIB)

enum {
    MAX_SYMBOL = 512,
    MAX_LINE_TABLE = 16384,
    HAS_LINE_TABLE = 1,
    LINE_ESCAPE = 0xff,
    SETTLED_CLASSES = 16,
    LOADER_NAME_FROM_END = 24,
    /* The first ones show a method that was redefined. The rest show a class that was unloaded. */
    OWN_WITNESSES = 2,
};

enum symbol_index {
    SYMBOL_OF_CLASS,
    SYMBOL_OF_METHOD,
    SYMBOL_OF_FILE,
    SYMBOL_COUNT,
};

struct symbol {
    uint64_t address; /* or 0 */
    uint32_t length;
    char text[MAX_SYMBOL + 1];
};

/* Symbols lie among other memory, so just their bytes are read. One that is not text is "". */
static void read_symbols(struct hotspot_vm *vm, struct symbol *symbols, size_t count)
{
    struct runtime_piece pieces[SYMBOL_COUNT];
    uint8_t lengths[SYMBOL_COUNT][2] = {0};
    for (size_t i = 0; i < count; i++)
        pieces[i] = (struct runtime_piece){symbols[i].address + vm->layout.values[SYMBOL_LENGTH],
                                           symbols[i].address ? 2 : 0, 0, lengths[i]};
    runtime_read_pieces(vm->process, pieces, count);
    for (size_t i = 0; i < count; i++) {
        symbols[i].length = (uint32_t)MIN(load_integer(lengths[i], 2, false), (uint64_t)MAX_SYMBOL);
        pieces[i] = (struct runtime_piece){symbols[i].address + vm->layout.values[SYMBOL_BODY],
                                           symbols[i].length, 0, symbols[i].text};
    }
    runtime_read_pieces(vm->process, pieces, count);
    for (size_t i = 0; i < count; i++) {
        struct symbol *symbol = &symbols[i];
        for (uint32_t at = 0; at < symbol->length; at++)
            if (pieces[i].failure || (uint8_t)symbol->text[at] < ' ')
                symbol->length = 0;
        symbol->text[symbol->length] = '\0';
    }
}

/*
 * The tables do not give a loader's name, but it has kept its place. If that ever moves, the two
 * loaders that are named are only taken for less lasting than they are.
 */
static enum class_life find_life(struct hotspot_vm *vm, uint64_t loader)
{
    if (hotspot_read_member_alone(vm, loader, LOADER_IS_HIDDEN))
        return CLASS_FLEETING;
    uint64_t object;
    if (!runtime_read(vm->process, loader + vm->layout.values[LOADER_OBJECT], &object, 8))
        return CLASS_FLEETING;
    struct symbol name = {0};
    if (object != 0 &&
        runtime_read(vm->process,
                     loader + vm->layout.values[LOADER_DATA_SIZE] - LOADER_NAME_FROM_END,
                     &name.address, sizeof name.address))
        read_symbols(vm, &name, 1);
    if (strcmp(name.text, "app") == 0 || strcmp(name.text, "platform") == 0)
        return CLASS_PERMANENT;
    uint64_t class = hotspot_read_member_alone(vm, loader, LOADER_CLASSES);
    for (int count = 0; class != 0; count++) {
        /* The JVM's own loader has no object. Nor has a freed one, but that has few classes. */
        if (count == SETTLED_CLASSES)
            return object == 0 ? CLASS_PERMANENT : CLASS_SETTLED;
        class = hotspot_read_member(vm, class, CLASS_NEXT);
    }
    return CLASS_FLEETING;
}

static enum class_life life_of(struct java_methods *methods, struct hotspot_vm *vm, uint64_t class)
{
    const uint64_t loader = hotspot_read_member(vm, class, CLASS_LOADER_DATA);
    uint32_t life = map_get(&methods->lives, loader, 0);
    if (life == MAP_MISSING)
        map_put(&methods->lives, loader, 0, life = find_life(vm, loader));
    return (enum class_life)life;
}

/* Reads a pointer, which becomes a witness. 0 if it is none. */
static uint64_t follow(struct hotspot_vm *vm, struct java_method *method, uint64_t address)
{
    uint64_t pointer = 0;
    if (!hotspot_read(vm, address, &pointer, sizeof pointer))
        return 0;
    method->witnesses[method->witness_count++] = witness_of(address, &pointer, sizeof pointer);
    return pointer % sizeof pointer == 0 ? pointer : 0;
}

static void put_name(struct buffer *out, const struct symbol symbols[SYMBOL_COUNT])
{
    /* A hidden class has its address in its name, which would keep processes apart. */
    const char *class = symbols[SYMBOL_OF_CLASS].text, *address = strstr(class, "+0x");
    for (; *class && class != address; class ++)
        buffer_put_byte(out, (uint8_t)(*class == '/' ? '.' : *class));
    buffer_put_byte(out, '.');
    buffer_put(out, symbols[SYMBOL_OF_METHOD].text, symbols[SYMBOL_OF_METHOD].length + 1);
}

/* The method, with its texts and its table after it. */
static struct java_method *copy_method(struct hotspot_vm *vm, const struct java_method *method,
                                       const struct symbol symbols[SYMBOL_COUNT], size_t table_size)
{
    struct buffer out = {0};
    buffer_put(&out, method, sizeof *method);
    put_name(&out, symbols);
    const size_t file = out.size;
    buffer_put(&out, symbols[SYMBOL_OF_FILE].text, symbols[SYMBOL_OF_FILE].length + 1);
    struct java_method *copy = out.failed ? NULL : realloc(out.data, out.size + table_size);
    if (!copy) {
        buffer_free(&out);
        return NULL;
    }
    uint8_t *table = (uint8_t *)copy + out.size;
    copy->name = (const char *)(copy + 1);
    copy->file = (const char *)copy + file;
    copy->line_table = (struct bytes){table, table_size};
    if (!hotspot_read(vm, method->bytecodes + method->bytecode_size, table, table_size))
        memset(table, 0, table_size);
    return copy;
}

static uint64_t find_source_file(struct hotspot_vm *vm, uint64_t pool, uint64_t class)
{
    const uint64_t index = hotspot_has(&vm->layout, POOL_SOURCE_FILE)
                               ? hotspot_read_member(vm, pool, POOL_SOURCE_FILE)
                               : hotspot_read_member(vm, class, CLASS_SOURCE_FILE);
    uint64_t symbol = 0;
    if (index != 0)
        hotspot_read(vm, pool + vm->layout.values[POOL_SIZE] + 8 * index, &symbol, sizeof symbol);
    return symbol;
}

static struct java_method *read_method(struct java_methods *methods, struct hotspot_vm *vm,
                                       uint64_t address)
{
    const struct hotspot_layout *layout = &vm->layout;
    const uint64_t *values = layout->values;
    struct java_method method = {.address = address};
    uint8_t bytes[HOTSPOT_MAX_OFFSET];
    const struct bytes header = {bytes, (size_t)MIN(values[CONSTANT_PART_SIZE], sizeof bytes)};
    const uint64_t constant = follow(vm, &method, address + values[METHOD_CONSTANT_PART]);
    if (!hotspot_read(vm, constant, bytes, header.size))
        return NULL;
    const uint64_t name_index = hotspot_member(layout, header, METHOD_NAME);
    const uint64_t pool = hotspot_member(layout, header, METHOD_POOL);
    const uint64_t size = 8 * hotspot_member(layout, header, METHOD_WORDS);
    const uint8_t index_bytes[2] = {(uint8_t)name_index, (uint8_t)(name_index >> 8)};
    method.witnesses[method.witness_count++] =
        witness_of(constant + values[METHOD_NAME], index_bytes, 2);
    method.bytecodes = constant + header.size;
    method.bytecode_size = (uint16_t)hotspot_member(layout, header, METHOD_CODE_SIZE);
    if (name_index == 0 || pool % 8 != 0 || size < header.size + method.bytecode_size)
        return NULL;

    const uint64_t class = follow(vm, &method, pool + values[POOL_CLASS]);
    if (class == 0)
        return NULL;
    struct symbol symbols[SYMBOL_COUNT];
    symbols[SYMBOL_OF_CLASS].address = follow(vm, &method, class + values[CLASS_NAME]);
    symbols[SYMBOL_OF_METHOD].address =
        follow(vm, &method, pool + values[POOL_SIZE] + 8 * name_index);
    symbols[SYMBOL_OF_FILE].address = find_source_file(vm, pool, class);
    read_symbols(vm, symbols, SYMBOL_COUNT);
    for (const struct symbol *symbol = symbols; symbol < symbols + SYMBOL_OF_FILE; symbol++) {
        if (symbol->length == 0)
            return NULL;
        method.witnesses[method.witness_count++] =
            witness_of(symbol->address + values[SYMBOL_BODY], symbol->text, symbol->length);
    }
    method.life = life_of(methods, vm, class);
    if (method.life == CLASS_PERMANENT)
        method.witness_count = OWN_WITNESSES;
    const uint64_t rest = MIN(size - header.size - method.bytecode_size, (uint64_t)MAX_LINE_TABLE);
    const bool has_lines = hotspot_member(layout, header, METHOD_FLAGS) & HAS_LINE_TABLE;
    return copy_method(vm, &method, symbols, has_lines ? (size_t)rest : 0);
}

static size_t weight_of(const struct java_method *method)
{
    return (size_t)(method->line_table.data - (const uint8_t *)method) + method->line_table.size;
}

static struct java_method *add_method(struct java_methods *methods, struct hotspot_vm *vm,
                                      uint64_t address)
{
    if (address % 8 != 0 || vm->is_last_attempt || methods->weight > MAX_WEIGHT ||
        !ARRAY_RESERVE(&methods->list, 1))
        return NULL;
    CLEANUP(free_pointer) struct java_method *method = read_method(methods, vm, address);
    if (!method || !map_put(&methods->by_address, address, 0, (uint32_t)methods->list.count))
        return NULL;
    method->first_seen = method->confirmed = vm->now;
    method->sure_from = vm->calm_since;
    methods->weight += weight_of(method);
    return methods->list.items[methods->list.count++] = TAKE_POINTER(method);
}

static void remove_method(struct java_methods *methods, struct java_method *method)
{
    const uint32_t index = map_get(&methods->by_address, method->address, 0);
    struct java_method *last = methods->list.items[--methods->list.count];
    methods->list.items[index] = last;
    map_probe(&methods->by_address, last->address, 0)->value = index;
    map_remove(&methods->by_address, method->address, 0);
    methods->weight -= weight_of(method);
    free(method);
}

struct java_method *java_method_at(struct java_methods *methods, struct hotspot_vm *vm,
                                   uint64_t address, uint64_t since)
{
    const uint32_t index = map_get(&methods->by_address, address, 0);
    struct java_method *method =
        index == MAP_MISSING ? add_method(methods, vm, address) : methods->list.items[index];
    if (!method || (vm->is_last_attempt && method->confirmed < since))
        return NULL;
    method->used = vm->now;
    if (method->confirmed < since && !method->is_due &&
        !(method->is_due = ARRAY_PUSH(&methods->due, method)))
        return NULL;
    return method;
}

bool java_method_is_sure(const struct java_method *method, const struct hotspot_vm *vm,
                         uint64_t time)
{
    if (method->life != CLASS_FLEETING)
        return true;
    return time >= method->sure_from && !(vm->is_unreadable && vm->unloaded != 0);
}

static uint32_t take_signed(const struct hotspot_vm *vm, struct cursor *in)
{
    return (uint32_t)zigzag_decode(hotspot_take_number(vm, in));
}

/* Each entry is a step in bytecodes and in lines, mostly in one byte. They need not be in order. */
struct runtime_call java_method_call(const struct java_method *method, const struct hotspot_vm *vm,
                                     uint32_t bytecode)
{
    struct runtime_call call = {method->name, method->file, 0, false};
    struct cursor in = cursor_over(method->line_table.data, method->line_table.size);
    uint32_t at = 0, line = 0, best = 0;
    for (uint8_t step; bytecode < method->bytecode_size && (step = cursor_u8(&in)) != 0;) {
        at += step == LINE_ESCAPE ? take_signed(vm, &in) : (uint32_t)step >> 3;
        line += step == LINE_ESCAPE ? take_signed(vm, &in) : step & 7U;
        if (at <= bytecode && at >= best && !in.failed) {
            best = at;
            call.line = line;
        }
        if (at == bytecode)
            break;
    }
    return call;
}

void java_methods_summon(struct java_methods *methods, struct hearing *hearing)
{
    ARRAY_FOR_EACH(method, &methods->due)
        (*method)->first_heard =
            hearing_add(hearing, (*method)->witnesses, (*method)->witness_count);
}

bool java_methods_judge(struct java_methods *methods, const struct hotspot_vm *vm,
                        const struct hearing *hearing)
{
    bool all_hold = true;
    ARRAY_FOR_EACH(due, &methods->due) {
        struct java_method *method = *due;
        method->is_due = false;
        if (vm->is_unreadable)
            continue;
        method->confirmed = vm->now;
        if (!hearing_confirms(hearing, method->first_heard, method->witness_count)) {
            remove_method(methods, method);
            all_hold = false;
        }
    }
    methods->due.count = 0;
    map_free(&methods->lives);
    return all_hold;
}

void java_methods_doubt_new(struct java_methods *methods, const struct hotspot_vm *vm)
{
    ARRAY_FOR_EACH(method, &methods->list)
        if ((*method)->first_seen == vm->now)
            (*method)->sure_from = vm->unloaded;
}

void java_methods_prune(struct java_methods *methods, uint64_t before)
{
    for (size_t i = methods->list.count; i-- > 0;)
        if (methods->list.items[i]->used < before)
            remove_method(methods, methods->list.items[i]);
    if (methods->list.count > 0)
        return;
    ARRAY_FREE(&methods->list);
    ARRAY_FREE(&methods->due);
    map_free(&methods->by_address);
    map_free(&methods->lives);
}
