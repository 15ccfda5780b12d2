#include "lib/segment/runtime_frames.h"

#include <stdio.h>
#include <xxhash.h>

#include "lib/base/bisect.h"
#include "lib/base/quantity.h"

#define HEAVY_WEIGHT (16 * MIB)
#define MAX_WEIGHT (64 * MIB)
#define WEIGHT_OF_ENTRY 96

static uint64_t weight(const struct runtime_frames *frames)
{
    return frames->descriptions.bytes_held + WEIGHT_OF_ENTRY * (uint64_t)frames->known.count;
}

void runtime_frames_release(struct runtime_frames *frames)
{
    dictionary_free(&frames->descriptions);
    ARRAY_FREE(&frames->known);
    dictionary_free(&frames->texts);
    map_free(&frames->remarked);
}

/* 0 without room. */
static uint64_t address_of(struct runtime_frames *frames, struct bytes description)
{
    const uint32_t index =
        weight(frames) < MAX_WEIGHT && ARRAY_RESERVE(&frames->known, 1)
            ? dictionary_add(&frames->descriptions, description.data, description.size)
            : dictionary_find(&frames->descriptions, description.data, description.size);
    if (index == MAP_MISSING)
        return 0;
    if (index == frames->known.count)
        frames->known.items[frames->known.count++] =
            (struct known_runtime_frame){.number = frames->next_number++};
    return runtime_address(description.data[0], frames->known.items[index].number);
}

static void note_remarks(struct runtime_frames *frames, struct process_notes *notes,
                         const struct symbol_job *job)
{
    ARRAY_FOR_EACH(remark, &job->remarks) {
        const struct runtime_use *use = &job->runtimes.items[remark->use];
        const uint64_t key = XXH3_64bits_withSeed(remark->text, strlen(remark->text), use->from);
        if (map_get(&frames->remarked, key, (uint32_t)use->pid) == MAP_MISSING &&
            map_put(&frames->remarked, key, (uint32_t)use->pid, 0))
            process_notes_write(
                notes, &(struct note){NOTE_REMARK, .remark = {use->pid, use->from, remark->text}});
    }
}

void runtime_frames_take_answer(struct runtime_frames *frames, struct process_notes *notes,
                                const struct symbol_job *job)
{
    if (job->runtimes.count == 0)
        return;
    note_remarks(frames, notes, job);
    const size_t count = job->runtime_frames.count;
    CLEANUP(free_pointer) uint64_t *addresses = calloc(count + 1, sizeof *addresses);
    ARRAY_FOR_EACH(frame, &job->frames) {
        if (!is_runtime_address(*frame))
            continue;
        const uint64_t number = runtime_address_number(*frame);
        const bool is_known = addresses && number < count;
        if (is_known && addresses[number] == 0)
            addresses[number] = address_of(frames, job->runtime_frames.items[number]);
        *frame = is_known ? addresses[number] : 0;
    }
}

struct note_target {
    struct runtime_frames *frames;
    struct process_notes *notes;
    uint32_t module;
    uint8_t runtime;
};

static void put_text(const struct note_target *target, const char *text, struct buffer *chain)
{
    struct dictionary *texts = &target->frames->texts;
    char key[RUNTIME_MAX_TEXT + 2] = {(char)target->runtime};
    const size_t size = (size_t)(stpcpy(key + 1, text) - key), count = texts->entries.count;
    const uint32_t id = dictionary_add(texts, key, size);
    if (id == count)
        process_notes_write(target->notes,
                            &(struct note){NOTE_TEXT, .text = {target->module, id, text}});
    buffer_put_varint(chain, id);
    chain->failed |= id == MAP_MISSING;
}

static void note_frame(const struct note_target *target, struct bytes description, uint64_t offset)
{
    struct cursor in = cursor_over(description.data + 1, description.size - 1);
    const bool is_stub = cursor_u8(&in) == RUNTIME_FRAME_STUB;
    CLEANUP(buffer_free) struct buffer chain = {0};
    const char *function = "";
    uint64_t monitors = 0;
    for (unsigned level = 0; in.left > 0; level++) {
        function = cursor_string(&in);
        const char *file = cursor_string(&in);
        const uint64_t line = cursor_varint(&in);
        monitors |= (uint64_t)cursor_u8(&in) << level;
        if (is_stub)
            break;
        put_text(target, in.left > 0 ? function : "", &chain);
        put_text(target, file, &chain);
        buffer_put_varint(&chain, line);
    }
    process_notes_write(
        target->notes,
        &(struct note){NOTE_SYMBOL, .symbol = {target->module, offset, 2, 0, function}});
    if (!is_stub && !chain.failed)
        process_notes_write(
            target->notes, &(struct note){NOTE_SOURCE, .source = {target->module, offset, 2,
                                                                  buffer_bytes(&chain), monitors}});
}

static uint32_t note_module(struct process_notes *notes, struct module_table *modules,
                            uint8_t runtime)
{
    char path[32];
    snprintf(path, sizeof path, "[%s]", runtime_at(runtime)->name);
    CLEANUP(module_drop_pointer)
    struct module *module = module_get(modules, MODULE_RUNTIME, path, NULL, 0);
    return module ? process_notes_add_module(notes, module) : 0;
}

void runtime_frames_describe(struct runtime_frames *frames, struct process_notes *notes,
                             struct module_table *modules, const struct process *process,
                             uint64_t address)
{
    const uint64_t number = runtime_address_number(address);
    const size_t index = BISECT(i, frames->known.count, frames->known.items[i].number < number);
    if (index == frames->known.count || frames->known.items[index].number != number)
        return;
    const struct bytes description = *dictionary_at(&frames->descriptions, (uint32_t)index);
    const uint8_t runtime = description.data[0];
    if (frames->modules[runtime] == 0 &&
        (frames->modules[runtime] = note_module(notes, modules, runtime)) == 0)
        return;
    const struct note_target target = {frames, notes, frames->modules[runtime], runtime};
    process_notes_add_mapping(
        notes,
        &(struct mapping_note){process->version.id, process->version.from, process->replaced,
                               runtime_range_start(runtime), RUNTIME_RANGE_SIZE, 0, target.module});
    if (frames->known.items[index].noted_in != notes->serial)
        note_frame(&target, description, 2 * number);
    frames->known.items[index].noted_in = notes->serial;
}

bool runtime_frames_are_heavy(const struct runtime_frames *frames)
{
    return weight(frames) > frames->weight_kept + HEAVY_WEIGHT;
}

void runtime_frames_end_segment(struct runtime_frames *frames, uint64_t segment)
{
    struct runtime_frames kept = {.next_number = frames->next_number};
    for (uint32_t i = 0; i < frames->known.count; i++) {
        const struct bytes *description = dictionary_at(&frames->descriptions, i);
        if (frames->known.items[i].noted_in == segment && ARRAY_RESERVE(&kept.known, 1) &&
            dictionary_add(&kept.descriptions, description->data, description->size) != MAP_MISSING)
            kept.known.items[kept.known.count++] = frames->known.items[i];
    }
    kept.weight_kept = weight(&kept);
    runtime_frames_release(frames);
    *frames = kept;
}
