#include "lib/segment/batch.h"

#include "lib/base/quantity.h"

#define HEAVY_RECORDS 4096U
#define HEAVY_NOTES 4096U
#define HEAVY_BYTES MIB
#define MAX_RECORDS (16 * HEAVY_RECORDS)
#define MAX_TEXT_BYTES (4 * HEAVY_BYTES)
#define MAX_NOTES (64 * HEAVY_NOTES)
#define MAX_NOTE_BYTES (SEGMENT_MAX_NOTE_BYTES / 2)

void batch_clear(struct batch *batch)
{
    ARRAY_FOR_EACH(copy, &batch->notes.copies)
        free(*copy);
    batch->notes.copies.count = 0;
    batch->notes.notes.count = 0;
    batch->notes.bytes_held = 0;
    batch->records.count = 0;
    stack_dumps_release(&batch->dumps);
    buffer_clear(&batch->texts);
    checkpoint_free(TAKE_POINTER(batch->thread_changes));
    batch->lacks_thread_changes = false;
    batch->ends_segment = batch->ends_stream = batch->has_samples = false;
    batch->is_cut_short = batch->lacks_notes = false;
    batch->unlisted_losses = (struct gap_note){0};
}

void batch_free_memory(struct batch *batch)
{
    batch_clear(batch);
    sample_block_release(&batch->samples);
    ARRAY_FREE(&batch->notes.copies);
    ARRAY_FREE(&batch->notes.notes);
    ARRAY_FREE(&batch->records);
    buffer_free(&batch->texts);
    *batch = (struct batch){.pool = batch->pool};
}

bool batch_is_heavy(const struct batch *batch)
{
    return batch->records.count >= HEAVY_RECORDS || batch->notes.notes.count >= HEAVY_NOTES ||
           batch->texts.size + batch->notes.bytes_held >= HEAVY_BYTES ||
           stack_dumps_weight(&batch->dumps) > HEAVY_BYTES;
}

/* Unlike buffer_put, a failure here does not spoil what the buffer holds. */
static bool append(struct buffer *buffer, const void *data, size_t size)
{
    const bool has_room = buffer_reserve(buffer, size);
    buffer->failed = false;
    if (has_room)
        buffer_put(buffer, data, size);
    return has_room;
}

bool batch_add_record(struct batch *batch, const struct process_record *record)
{
    struct process_record placed = *record;
    placed.text = NULL;
    const bool is_too_heavy =
        batch->records.count >= MAX_RECORDS || batch->texts.size >= MAX_TEXT_BYTES;
    if (is_too_heavy && record->type != PROCESS_RECORDS_LOST)
        return false;
    return ARRAY_RESERVE(&batch->records, 1) &&
           append(&batch->texts, record->text, strlen(record->text) + 1) &&
           ARRAY_PUSH(&batch->records, placed);
}

static bool keep_copy(struct note_list *list, struct bytes *bytes)
{
    if (list->bytes_held + bytes->size > MAX_NOTE_BYTES || !ARRAY_RESERVE(&list->copies, 1))
        return false;
    void *copy = malloc(bytes->size);
    if (!copy)
        return false;
    bytes->data = memcpy(copy, bytes->data, bytes->size);
    list->copies.items[list->copies.count++] = copy;
    list->bytes_held += bytes->size;
    return true;
}

bool batch_add_note(struct batch *batch, const struct note *note)
{
    struct note_list *list = &batch->notes;
    if ((list->notes.count >= MAX_NOTES && note->type != NOTE_GAP) ||
        !ARRAY_RESERVE(&list->notes, 1))
        return false;
    struct note kept = *note;
    struct bytes *data = note->type == NOTE_TRACE  ? &kept.trace.data
                         : note->type == NOTE_CODE ? &kept.code.data
                         : note->type == NOTE_WAIT ? &kept.wait.kernel_stack
                                                   : NULL;
    if (data && data->size > 0 && !keep_copy(list, data))
        return false;
    if (note->type == NOTE_CONTEXT && note->reading.subject) {
        struct bytes subject = {(const uint8_t *)note->reading.subject,
                                strlen(note->reading.subject) + 1};
        if (!keep_copy(list, &subject))
            return false;
        kept.reading.subject = (const char *)subject.data;
    }
    return ARRAY_PUSH(&list->notes, kept);
}

bool batch_add_dump(struct batch *batch, struct stack_pool *pool, struct stack_dump dump,
                    const struct stack_copy *copy)
{
    if (copy->registers.size > 0)
        return stack_dumps_add(&batch->dumps, pool, dump, copy);
    /* Of the kernel's thread, or one that is ending. It must not read as a stack that was cut. */
    const struct note none = {.type = NOTE_UNWOUND, .unwound = {dump.cpu, dump.sequence, 0, false}};
    return dump.pid == 0 || batch_add_note(batch, &none);
}
