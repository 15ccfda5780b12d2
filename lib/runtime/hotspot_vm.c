#include "lib/runtime/hotspot_vm.h"

#include <errno.h>
#include <xxhash.h>

#include "lib/base/clock.h"

#define UNLOADED_COUNTER "java.cls.unloadedClasses"

enum {
    PAGE = 4096,
    CACHED_PAGES = 64,
    MAX_COUNTERS_SEARCHED = 128,
    /* The JVM gives the interpreter's spare room back once it has generated all of it. */
    MAX_SPARE_ROOM = 4096,
    /* The file format of hsperfdata, which has never changed. */
    COUNTERS_FIRST_ENTRY = 24,
    COUNTER_DATA = 16,
    COUNTER_NAME = 20,
};

struct page_cache {
    uint64_t numbers[CACHED_PAGES]; /* 0 in a free slot */
    uint8_t pages[CACHED_PAGES][PAGE];
};

static const uint8_t *page_at(struct hotspot_vm *vm, uint64_t number)
{
    if (number == 0 || vm->is_unreadable)
        return NULL;
    if (!vm->pages && (vm->pages = malloc(sizeof *vm->pages)))
        memset(vm->pages->numbers, 0, sizeof vm->pages->numbers);
    if (!vm->pages)
        return NULL;
    const size_t slot = number % CACHED_PAGES;
    if (vm->pages->numbers[slot] != number)
        vm->pages->numbers[slot] =
            runtime_read(vm->process, number * PAGE, vm->pages->pages[slot], PAGE) ? number : 0;
    return vm->pages->numbers[slot] == number ? vm->pages->pages[slot] : NULL;
}

bool hotspot_read(struct hotspot_vm *vm, uint64_t address, void *data, size_t size)
{
    for (size_t part; size > 0; address += part, size -= part) {
        const uint8_t *page = page_at(vm, address / PAGE);
        if (!page)
            return false;
        part = MIN(size, (size_t)(PAGE - address % PAGE));
        data = mempcpy(data, page + address % PAGE, part);
    }
    return true;
}

void hotspot_forget_pages(struct hotspot_vm *vm)
{
    free(TAKE_POINTER(vm->pages));
}

uint64_t hotspot_read_member(struct hotspot_vm *vm, uint64_t structure, enum hotspot_fact fact)
{
    uint8_t bytes[sizeof(uint64_t)] = {0};
    return hotspot_read(vm, structure + vm->layout.values[fact], bytes, vm->layout.sizes[fact])
               ? load_integer(bytes, sizeof bytes, false)
               : 0;
}

static uint64_t read_alone(const struct hotspot_vm *vm, uint64_t address, uint32_t size)
{
    uint8_t bytes[sizeof(uint64_t)] = {0};
    return runtime_read(vm->process, address, bytes, size)
               ? load_integer(bytes, sizeof bytes, false)
               : 0;
}

uint64_t hotspot_read_member_alone(struct hotspot_vm *vm, uint64_t structure,
                                   enum hotspot_fact fact)
{
    return read_alone(vm, structure + vm->layout.values[fact], vm->layout.sizes[fact]);
}

static bool find_heaps(struct hotspot_vm *vm)
{
    const uint64_t *values = vm->layout.values;
    const uint64_t list = hotspot_read_member_alone(vm, 0, CODE_HEAPS);
    const uint64_t count = hotspot_read_member_alone(vm, list, ARRAY_LENGTH);
    const uint64_t items = hotspot_read_member_alone(vm, list, ARRAY_DATA);
    vm->heap_count = (size_t)MIN(count, (uint64_t)HOTSPOT_MAX_HEAPS);
    for (size_t i = 0; i < vm->heap_count; i++) {
        const uint64_t at = read_alone(vm, items + 8 * i, 8);
        struct code_heap *heap = &vm->heaps[i];
        heap->start = hotspot_read_member_alone(vm, at + values[HEAP_MEMORY], SPACE_LOW);
        heap->size =
            hotspot_read_member_alone(vm, at + values[HEAP_MEMORY], SPACE_HIGH) - heap->start;
        heap->segment_map = hotspot_read_member_alone(vm, at + values[HEAP_SEGMENT_MAP], SPACE_LOW);
        heap->segment_shift = (unsigned)hotspot_read_member_alone(vm, at, HEAP_SEGMENT_SHIFT);
        if (heap->start == 0 || heap->size > UINT32_MAX || heap->segment_shift > 16)
            return false;
    }
    return count > 0;
}

/* Only the names of the counters are read on the way, since some hold the command line. */
static uint64_t find_unloaded_counter(struct hotspot_vm *vm)
{
    const uint64_t counters = hotspot_read_member_alone(vm, 0, COUNTERS);
    uint64_t entry = counters + read_alone(vm, counters + COUNTERS_FIRST_ENTRY, 4);
    for (int i = 0; counters != 0 && i < MAX_COUNTERS_SEARCHED; i++) {
        uint8_t head[COUNTER_NAME + sizeof UNLOADED_COUNTER];
        if (!runtime_read(vm->process, entry, head, sizeof head) ||
            load_integer(head, 4, false) == 0)
            break;
        if (memcmp(head + COUNTER_NAME, UNLOADED_COUNTER, sizeof UNLOADED_COUNTER) == 0)
            return entry + load_integer(head + COUNTER_DATA, 4, false);
        entry += load_integer(head, 4, false);
    }
    return 0;
}

void hotspot_note_unloading(struct hotspot_vm *vm)
{
    uint32_t count = 0;
    runtime_read(vm->process, vm->unloading.address, &count, sizeof count);
    vm->unloading = witness_of(vm->unloading.address, &count, sizeof count);
    vm->calm_since = count > 0 ? clock_now() : 0; /* after the read, however long the job took */
}

bool hotspot_find_code(struct hotspot_vm *vm)
{
    const uint64_t queue = hotspot_read_member_alone(vm, 0, INTERPRETER);
    vm->interpreter = hotspot_read_member_alone(vm, queue, QUEUE_BUFFER);
    vm->interpreter_size = hotspot_read_member_alone(vm, queue, QUEUE_END);
    vm->call_stub_return = hotspot_read_member_alone(vm, 0, CALL_STUB_RETURN);
    if (vm->interpreter_size == 0 || vm->call_stub_return == 0 ||
        hotspot_read_member_alone(vm, queue, QUEUE_LIMIT) > vm->interpreter_size + MAX_SPARE_ROOM ||
        !find_heaps(vm))
        return false;
    vm->unloading.address = find_unloaded_counter(vm);
    if (vm->unloading.address == 0)
        vm->unloading.address =
            hotspot_read_member_alone(vm, 0, JAVA_HEAP) + vm->layout.values[JAVA_HEAP_COLLECTIONS];
    hotspot_note_unloading(vm);
    return true;
}

struct witness witness_of(uint64_t address, const void *data, size_t size)
{
    return (struct witness){address, (uint32_t)size, (uint32_t)XXH3_64bits(data, size)};
}

size_t hearing_add(struct hearing *hearing, const struct witness *witnesses, size_t count)
{
    const size_t first = hearing->witnesses.count;
    for (size_t i = 0; i < count; i++)
        hearing->failed |= !ARRAY_PUSH(&hearing->witnesses, witnesses[i]);
    return first;
}

bool hearing_hold(struct hearing *hearing, struct hotspot_vm *vm)
{
    const size_t count = hearing->witnesses.count;
    const struct witness *witnesses = hearing->witnesses.items;
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += witnesses[i].size;
    CLEANUP(free_pointer) struct runtime_piece *pieces = calloc(count + 1, sizeof *pieces);
    CLEANUP(free_pointer) uint8_t *data = malloc(size + 1);
    if (hearing->failed || !pieces || !data || !ARRAY_RESERVE(&hearing->holds, count))
        return false;
    for (size_t i = 0, at = 0; i < count; at += witnesses[i++].size)
        pieces[i] = (struct runtime_piece){witnesses[i].address, witnesses[i].size, 0, data + at};
    runtime_read_pieces(vm->process, pieces, count);
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].failure != 0 && pieces[i].failure != EIO)
            return false;
        hearing->holds.items[hearing->holds.count++] =
            pieces[i].failure == 0 &&
            witness_of(0, pieces[i].data, pieces[i].size).hash == witnesses[i].hash;
    }
    return true;
}

bool hearing_confirms(const struct hearing *hearing, size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++)
        if (!hearing->holds.items[i])
            return false;
    return true;
}

void hearing_release(struct hearing *hearing)
{
    ARRAY_FREE(&hearing->witnesses);
    ARRAY_FREE(&hearing->holds);
}

/* A byte below 192 is the last of up to five. Since Java 20 each is stored plus one. */
uint32_t hotspot_take_number(const struct hotspot_vm *vm, struct cursor *in)
{
    const uint32_t excess = vm->layout.feature >= 20;
    uint32_t sum = 0;
    for (unsigned shift = 0; shift <= 24; shift += 6) {
        const uint32_t byte = cursor_u8(in);
        sum += (byte - excess) << shift;
        if (byte < 192)
            break;
    }
    return sum;
}
