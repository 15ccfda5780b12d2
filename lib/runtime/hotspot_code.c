#include "lib/runtime/hotspot_code.h"

#include "lib/base/bisect.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define MAX_WEIGHT (96 * MIB)
#define REMEMBER_FREED_FOR (30 * SECOND) /* longer than a sample waits to be unwound */

enum {
    FREE_SEGMENT = 0xff,
    MAX_HOPS = 4096,
    MAX_FRAME_WORDS = 1 << 17,
    MAX_FREED = 4096,
};

enum part {
    PART_BLOB,
    PART_DESCRIPTION,
    PART_METADATA,
    PART_COUNT,
};

static const struct code_heap *heap_of(const struct hotspot_vm *vm, uint64_t address)
{
    for (size_t i = 0; i < vm->heap_count; i++)
        if (address - vm->heaps[i].start < vm->heaps[i].size)
            return &vm->heaps[i];
    return NULL;
}

bool hotspot_has_code_at(const struct hotspot_vm *vm, uint64_t address)
{
    return heap_of(vm, address) != NULL;
}

/* A heap has a byte for each segment, which says how far to go back towards its block's first. */
static uint64_t find_block(struct hotspot_vm *vm, uint64_t address)
{
    const struct code_heap *heap = heap_of(vm, address);
    uint64_t segment = heap ? (address - heap->start) >> heap->segment_shift : 0;
    uint8_t back;
    for (int hops = 0; heap && hops < MAX_HOPS; hops++, segment -= back) {
        if (!hotspot_read(vm, heap->segment_map + segment, &back, 1) || back == FREE_SEGMENT ||
            back > segment)
            break;
        if (back == 0)
            return heap->start + (segment << heap->segment_shift);
    }
    return 0;
}

/* Empty unless it lies within the bytes. */
static struct bytes slice(struct bytes bytes, uint64_t from, uint64_t until)
{
    return from <= until && until <= bytes.size
               ? (struct bytes){bytes.data + from, (size_t)(until - from)}
               : (struct bytes){0};
}

/* A member that is an offset from `base` in some releases, and an address in the others. */
static uint32_t offset_in(const struct code_blob *blob, const struct hotspot_layout *layout,
                          enum hotspot_fact as_address, enum hotspot_fact as_offset, uint32_t base)
{
    return (uint32_t)(hotspot_has(layout, as_address)
                          ? hotspot_member(layout, blob->bytes, as_address) - blob->start
                          : base + hotspot_member(layout, blob->bytes, as_offset));
}

static bool index_places(struct code_blob *blob, const struct hotspot_layout *layout,
                         struct bytes table)
{
    const size_t size = (size_t)MAX(layout->values[PLACE_SIZE], sizeof *blob->places.items);
    if (!ARRAY_RESERVE(&blob->places, table.size / size))
        return false;
    for (size_t at = 0, last = 0; at + size <= table.size; at += size) {
        const struct bytes entry = slice(table, at, at + size);
        const uint64_t offset = blob->code + hotspot_member(layout, entry, PLACE_PC);
        const uint32_t scope = (uint32_t)hotspot_member(layout, entry, PLACE_SCOPE);
        if (scope != 0 && offset > last && offset <= blob->bytes.size)
            blob->places.items[blob->places.count++] =
                (struct described_place){(uint32_t)(last = (size_t)offset), scope};
    }
    return true;
}

static bool describe_method(struct code_blob *blob, const struct hotspot_layout *layout,
                            const struct bytes parts[PART_COUNT])
{
    const struct bytes own = blob->bytes;
    blob->method = hotspot_member(layout, own, NMETHOD_METHOD);
    blob->entry = offset_in(blob, layout, NMETHOD_ENTRY_ADDRESS, NMETHOD_ENTRY, blob->code);
    blob->stubs = (uint32_t)hotspot_member(layout, own, NMETHOD_STUBS);
    if (blob->kind != BLOB_COMPILED)
        return true;
    blob->original_pc = (uint32_t)hotspot_member(layout, own, NMETHOD_ORIGINAL_PC);
    blob->deopt_handlers[0] = offset_in(blob, layout, NMETHOD_DEOPT_ADDRESS, NMETHOD_DEOPT, 0);
    blob->deopt_handlers[1] =
        offset_in(blob, layout, NMETHOD_HANDLE_DEOPT_ADDRESS, NMETHOD_HANDLE_DEOPT, 0);

    const uint64_t places = hotspot_member(layout, own, NMETHOD_PLACES);
    const uint64_t scopes = offset_in(blob, layout, NMETHOD_SCOPES_ADDRESS, NMETHOD_SCOPES, 0);
    const uint64_t metadata = hotspot_member(layout, own, NMETHOD_METADATA);
    if (!hotspot_has(layout, NMETHOD_DESCRIPTION)) {
        blob->metadata = slice(own, metadata, scopes);
        blob->scopes = slice(own, scopes, places);
        return index_places(blob, layout,
                            slice(own, places, hotspot_member(layout, own, NMETHOD_DEPENDENCIES)));
    }
    blob->metadata = hotspot_has(layout, NMETHOD_METADATA)
                         ? slice(own, hotspot_member(layout, own, BLOB_DATA) + metadata, own.size)
                         : parts[PART_METADATA];
    blob->scopes = slice(parts[PART_DESCRIPTION], scopes, parts[PART_DESCRIPTION].size);
    return index_places(blob, layout, slice(parts[PART_DESCRIPTION], places, scopes));
}

static void free_blob(struct code_blob *blob)
{
    if (!blob)
        return;
    ARRAY_FREE(&blob->places);
    ARRAY_FREE(&blob->outline.landmarks);
    ARRAY_FREE(&blob->outline.loops);
    free(blob);
}

DEFINE_CLEANUP(struct code_blob *, free_blob)

/* Reads the blob and what it has elsewhere, into memory after a copy of `found`. */
static struct code_blob *copy_blob(struct hotspot_vm *vm, const struct code_blob *found,
                                   struct bytes header, struct bytes parts[PART_COUNT])
{
    const struct hotspot_layout *layout = &vm->layout;
    struct runtime_piece pieces[PART_COUNT] = {
        {.address = found->start, .size = (uint32_t)hotspot_member(layout, header, BLOB_SIZE)}};
    if (found->kind == BLOB_COMPILED) {
        const uint64_t relocations = hotspot_member(layout, header, BLOB_RELOCATION_SIZE);
        pieces[PART_DESCRIPTION].address = hotspot_member(layout, header, NMETHOD_DESCRIPTION);
        pieces[PART_DESCRIPTION].size =
            (uint32_t)hotspot_member(layout, header, NMETHOD_DESCRIPTION_SIZE);
        pieces[PART_METADATA].address =
            hotspot_member(layout, header, BLOB_MUTABLE_DATA) + relocations;
        if (!hotspot_has(layout, NMETHOD_METADATA))
            pieces[PART_METADATA].size =
                (uint32_t)(hotspot_member(layout, header, BLOB_MUTABLE_SIZE) - relocations);
    }
    size_t size = sizeof *found;
    for (size_t i = 0; i < PART_COUNT; size += pieces[i++].size)
        if (pieces[i].size > RUNTIME_MAX_READ)
            return NULL;
    CLEANUP(free_pointer) struct code_blob *blob = malloc(size);
    if (!blob)
        return NULL;
    *blob = *found;
    blob->weight = size;
    uint8_t *place = (uint8_t *)(blob + 1);
    for (size_t i = 0; i < PART_COUNT; place += pieces[i++].size)
        parts[i] = (struct bytes){pieces[i].data = place, pieces[i].size};
    runtime_read_pieces(vm->process, pieces, PART_COUNT);
    for (size_t i = 0; i < PART_COUNT; i++)
        if (pieces[i].failure)
            return NULL;
    blob->bytes = parts[PART_BLOB];
    return TAKE_POINTER(blob);
}

static bool read_name(const struct hotspot_vm *vm, uint64_t address, struct code_blob *blob)
{
    if (!runtime_read(vm->process, address, blob->name, sizeof blob->name - 1))
        return false;
    for (const char *letter = blob->name; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            return false;
    blob->kind = strcmp(blob->name, "nmethod") == 0          ? BLOB_COMPILED
                 : strcmp(blob->name, "native nmethod") == 0 ? BLOB_NATIVE_WRAPPER
                                                             : BLOB_STUB;
    return *blob->name;
}

/*
 * A compiled method is known by its number. Its block must also still be in use, since the JVM
 * gives out the end of a free block and leaves the start as it was.
 */
static void add_witnesses(struct code_blob *blob, const struct hotspot_layout *layout,
                          uint64_t block, struct bytes header)
{
    const enum hotspot_fact fact = blob->kind == BLOB_STUB ? BLOB_NAME : NMETHOD_ID;
    const struct bytes mark =
        slice(header, layout->values[fact], layout->values[fact] + layout->sizes[fact]);
    blob->witnesses[0] = witness_of(block + layout->values[BLOCK_IS_USED], "\1", 1);
    blob->witnesses[1] = witness_of(blob->start + layout->values[fact], mark.data, mark.size);
    blob->witness_count = BLOB_MAX_WITNESSES;
}

static struct code_blob *read_blob(struct hotspot_vm *vm, uint64_t address)
{
    const struct hotspot_layout *layout = &vm->layout;
    const uint64_t block = find_block(vm, address);
    struct code_blob found = {.start = block + layout->values[BLOCK_HEADER_SIZE]};
    const uint64_t size = block ? hotspot_read_member(vm, found.start, BLOB_SIZE) : 0;
    uint8_t bytes[HOTSPOT_MAX_OFFSET];
    const struct bytes header = {
        bytes, (size_t)MIN(MIN(size, layout->values[NMETHOD_SIZE]), sizeof bytes)};
    if (address - found.start >= size || !hotspot_read_member(vm, block, BLOCK_IS_USED) ||
        !hotspot_read(vm, found.start, bytes, header.size) ||
        !read_name(vm, hotspot_member(layout, header, BLOB_NAME), &found))
        return NULL;
    add_witnesses(&found, layout, block, header);

    struct bytes parts[PART_COUNT];
    CLEANUP(free_blob_pointer) struct code_blob *blob = copy_blob(vm, &found, header, parts);
    if (!blob)
        return NULL;
    const uint64_t words = hotspot_member(layout, blob->bytes, BLOB_FRAME_SIZE);
    const uint64_t complete = sign_extend(hotspot_member(layout, blob->bytes, BLOB_FRAME_COMPLETE),
                                          layout->sizes[BLOB_FRAME_COMPLETE]);
    blob->frame_size = words >= 2 && words < MAX_FRAME_WORDS ? 8 * (uint32_t)words : 0;
    blob->code = offset_in(blob, layout, BLOB_CODE_ADDRESS, BLOB_CODE, 0);
    blob->frame_complete = complete < size ? blob->code + (uint32_t)complete : UINT32_MAX;
    if (blob->kind != BLOB_STUB && !describe_method(blob, layout, parts))
        return NULL;
    blob->weight += (size_t)ARRAY_WEIGHT(&blob->places);
    return TAKE_POINTER(blob);
}

static size_t count_ending_by(const struct code_blobs *blobs, uint64_t address)
{
    struct code_blob *const *list = blobs->list.items;
    return BISECT(i, blobs->list.count, list[i]->start + list[i]->bytes.size <= address);
}

static void summon_later(struct code_blobs *blobs, struct code_blob *blob)
{
    if (!blob->is_due)
        blob->is_due = ARRAY_PUSH(&blobs->due, blob);
}

static struct code_blob *add_blob(struct code_blobs *blobs, struct hotspot_vm *vm, uint64_t address)
{
    CLEANUP(free_blob_pointer)
    struct code_blob *blob =
        !vm->is_last_attempt && blobs->weight < MAX_WEIGHT && ARRAY_RESERVE(&blobs->list, 1)
            ? read_blob(vm, address)
            : NULL;
    if (!blob)
        return NULL;
    /* Those in its way are stale. The hearing finds that, and the job is then done again. */
    struct code_blob **list = blobs->list.items;
    const uint64_t end = blob->start + blob->bytes.size;
    const size_t index = count_ending_by(blobs, blob->start);
    size_t stale = index;
    for (; stale < blobs->list.count && list[stale]->start < end; stale++) {
        list[stale]->is_overlapped = true;
        summon_later(blobs, list[stale]);
    }
    if (stale > index)
        return NULL;

    ARRAY_FOR_EACH(freed, &blobs->freed)
        if (freed->start < end && blob->start < freed->start + freed->size)
            blob->replaced = MAX(blob->replaced, freed->time);
    blob->first_seen = vm->now;
    blob->sure_from = vm->calm_since;
    blob->likely_from = vm->unloaded;
    blobs->weight += blob->weight;
    memmove(list + index + 1, list + index, (blobs->list.count++ - index) * sizeof *list);
    return list[index] = TAKE_POINTER(blob);
}

struct code_blob *code_blob_at(struct code_blobs *blobs, struct hotspot_vm *vm, uint64_t address)
{
    const size_t index = count_ending_by(blobs, address);
    struct code_blob *blob = index < blobs->list.count && blobs->list.items[index]->start <= address
                                 ? blobs->list.items[index]
                                 : add_blob(blobs, vm, address);
    if (!blob || (vm->is_last_attempt && blob->confirmed < vm->now))
        return NULL;
    blob->used = vm->now;
    if (blob->confirmed < vm->now)
        summon_later(blobs, blob);
    return blob->is_due || blob->confirmed >= vm->now ? blob : NULL;
}

size_t code_blob_rank(const struct code_blob *blob, uint32_t offset)
{
    return BISECT(i, blob->places.count, blob->places.items[i].offset < offset);
}

const struct described_place *code_blob_place_at(const struct code_blob *blob, uint32_t offset)
{
    const size_t rank = code_blob_rank(blob, offset);
    return rank < blob->places.count && blob->places.items[rank].offset == offset
               ? &blob->places.items[rank]
               : NULL;
}

/*
 * A scope has its caller's scope, its method's number from 1, and its bytecode plus one. Then come
 * the places of its lists of locals, operands and monitors, each 0 for an empty one.
 */
void code_blob_calls(const struct code_blob *blob, const struct hotspot_vm *vm, uint32_t scope,
                     struct inlined_calls *calls)
{
    size_t count = calls->count = 0;
    for (; scope != 0; count++) {
        struct cursor in = cursor_over(blob->scopes.data, blob->scopes.size);
        struct cursor methods = cursor_over(blob->metadata.data, blob->metadata.size);
        if (count == MAX_INLINED)
            return;
        cursor_take(&in, scope);
        scope = hotspot_take_number(vm, &in);
        cursor_take(&methods, 8 * (uint64_t)(hotspot_take_number(vm, &in) - 1));
        calls->items[count].method = cursor_u64(&methods);
        calls->items[count].bytecode = hotspot_take_number(vm, &in) - 1;
        hotspot_take_number(vm, &in);
        hotspot_take_number(vm, &in);
        calls->items[count].holds_monitor = hotspot_take_number(vm, &in) != 0;
        if (in.failed || methods.failed)
            return;
    }
    if (count > 0 && calls->items[count - 1].method == blob->method)
        calls->count = count;
}

void code_blobs_summon(struct code_blobs *blobs, struct hearing *hearing)
{
    ARRAY_FOR_EACH(blob, &blobs->due)
        (*blob)->first_heard = hearing_add(hearing, (*blob)->witnesses, (*blob)->witness_count);
}

static void note_freed(struct code_blobs *blobs, const struct code_blob *blob, uint64_t now)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(freed, &blobs->freed)
        if (freed->time + REMEMBER_FREED_FOR > now)
            blobs->freed.items[kept++] = *freed;
    blobs->freed.count = kept;
    /* When there are too many to list, one stands for all the code. */
    if (kept >= MAX_FREED ||
        !ARRAY_PUSH(&blobs->freed, (struct freed_code){blob->start, blob->bytes.size, now})) {
        blobs->freed.count = 0;
        (void)ARRAY_PUSH(&blobs->freed, (struct freed_code){0, UINT64_MAX, now});
    }
}

bool code_blobs_judge(struct code_blobs *blobs, const struct hotspot_vm *vm,
                      const struct hearing *hearing)
{
    bool all_hold = true;
    ARRAY_FOR_EACH(due, &blobs->due) {
        struct code_blob *blob = *due;
        blob->is_due = false;
        if (vm->is_unreadable)
            continue;
        blob->confirmed = vm->now;
        if (blob->is_overlapped ||
            !hearing_confirms(hearing, blob->first_heard, blob->witness_count)) {
            note_freed(blobs, blob, clock_now());
            blob->used = 0;
            all_hold = false;
        }
    }
    blobs->due.count = 0;
    if (!all_hold)
        code_blobs_prune(blobs, 1);
    return all_hold;
}

void code_blobs_doubt_new(struct code_blobs *blobs, const struct hotspot_vm *vm)
{
    ARRAY_FOR_EACH(blob, &blobs->list)
        if ((*blob)->first_seen == vm->now)
            (*blob)->sure_from = (*blob)->likely_from = vm->unloaded;
}

void code_blobs_prune(struct code_blobs *blobs, uint64_t before)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(blob, &blobs->list) {
        if ((*blob)->used >= before) {
            blobs->list.items[kept++] = *blob;
            continue;
        }
        blobs->weight -= (*blob)->weight;
        free_blob(*blob);
    }
    blobs->list.count = kept;
    if (before != TIME_NEVER)
        return;
    ARRAY_FREE(&blobs->list);
    ARRAY_FREE(&blobs->due);
    ARRAY_FREE(&blobs->freed);
}
