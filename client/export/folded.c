/* Folded stacks: "comm;outermost;...;leaf COUNT". A wait ends with its state and its waker. */
#include <inttypes.h>

#include "client/export/export.h"
#include "client/read/reader.h"
#include "lib/base/cleanup.h"
#include "lib/base/dictionary.h"

struct line {
    const struct event *event; /* NULL for the time of threads */
    const char *comm;
    const char *frames; /* each behind its semicolon */
    const char *state;  /* of a wait; or NULL */
    const char *waker;
    uint64_t weight;
};

struct folder {
    bool by_period;
    struct dictionary stacks; /* a stack's memo is its number here, plus one */
    struct dictionary keys;   /* numbers the lines */
    ARRAY(struct line) lines;
    struct buffer text;
    struct buffer name;
};

static void folder_release(struct folder *folder)
{
    dictionary_free(&folder->stacks);
    dictionary_free(&folder->keys);
    ARRAY_FREE(&folder->lines);
    buffer_free(&folder->text);
    buffer_free(&folder->name);
}

/* Moves the escaped name into the text, where a semicolon would end it. */
static void move_name(struct folder *folder)
{
    for (size_t i = 0; i < folder->name.size; i++)
        if (folder->name.data[i] == ';')
            buffer_printf(&folder->text, "\\x3b");
        else
            buffer_put_byte(&folder->text, folder->name.data[i]);
    folder->text.failed |= folder->name.failed;
    buffer_clear(&folder->name);
}

static uint32_t fold_stack(struct folder *folder, const struct time_part *part)
{
    struct call_stack *stack = part->sample->stack;
    if (stack && stack->memo)
        return stack->memo - 1;
    buffer_clear(&folder->text);
    buffer_reserve(&folder->text, 1);
    const uint32_t hidden = export_hidden_depth(part);
    for (uint32_t i = stack ? stack->depth : 0; i-- > hidden;) {
        const struct frame *frame = &stack->frames[i];
        for (size_t level = frame_inlined_count(frame) + 1; level-- > 0;) {
            buffer_put_byte(&folder->text, ';');
            export_put_function(&folder->name, frame_function(frame, level), ESCAPE_TERMINAL);
            move_name(folder);
        }
    }
    const uint32_t number =
        folder->text.failed ? MAP_MISSING
                            : dictionary_add(&folder->stacks, folder->text.data, folder->text.size);
    if (stack)
        stack->memo = number + 1;
    return number;
}

static int add_part(void *context, const struct time_part *part, struct error *error)
{
    struct folder *folder = context;
    const struct sample *sample = part->sample;
    struct line line = {.event = part->state ? NULL : sample->event,
                        .comm = sample->comm ? sample->comm : "[unknown]",
                        .state = part->wait ? part->state : NULL,
                        .waker = part->waker};
    const uint32_t stack = fold_stack(folder, part);
    const uintptr_t key[] = {(uintptr_t)line.event, (uintptr_t)line.comm, stack,
                             (uintptr_t)line.state, (uintptr_t)line.waker};
    const uint32_t number = dictionary_add(&folder->keys, key, sizeof key);
    if (stack == MAP_MISSING || number == MAP_MISSING)
        return error_no_memory(error);
    line.frames = (const char *)dictionary_at(&folder->stacks, stack)->data;
    if (number == folder->lines.count && !ARRAY_PUSH(&folder->lines, line))
        return error_no_memory(error);
    folder->lines.items[number].weight += folder->by_period ? part->weight : 1;
    return 0;
}

static int compare_lines(const void *left, const void *right)
{
    const struct line *one = left, *other = right;
    if (one->event != other->event)
        return strcmp(one->event->label, other->event->label);
    const char *const texts[][2] = {{one->comm, other->comm},
                                    {one->frames, other->frames},
                                    {one->state, other->state},
                                    {one->waker, other->waker}};
    int order = 0;
    for (size_t i = 0; order == 0 && i < COUNT_OF(texts); i++)
        order = strcmp(texts[i][0] ? texts[i][0] : "", texts[i][1] ? texts[i][1] : "");
    return order;
}

static void put_ending(struct folder *folder, const struct line *line)
{
    if (line->state)
        buffer_printf(&folder->text, ";[%s]", line->state);
    if (!line->waker)
        return;
    buffer_printf(&folder->text, strcmp(line->waker, STILL_WAITING) == 0 ? ";" : ";woken by ");
    escape_text(&folder->name, line->waker, ESCAPE_TERMINAL);
    move_name(folder);
}

int export_folded(const struct export_job *job, struct error *error)
{
    CLEANUP(folder_release) struct folder folder = {.by_period = job->by_period};
    const int result = export_read(job, add_part, &folder, error);
    if (result < 0 || folder.lines.count == 0)
        return result;
    ARRAY_SORT(&folder.lines, compare_lines);

    /* Different events must not add up unseen, so each is then the root of its stacks. */
    const bool has_several =
        folder.lines.items[0].event != folder.lines.items[folder.lines.count - 1].event;
    ARRAY_FOR_EACH(line, &folder.lines) {
        buffer_clear(&folder.text);
        if (has_several) {
            escape_text(&folder.name, line->event->label, ESCAPE_TERMINAL);
            move_name(&folder);
            buffer_put_byte(&folder.text, ';');
        }
        escape_text(&folder.name, line->comm, ESCAPE_TERMINAL);
        move_name(&folder);
        buffer_printf(&folder.text, "%s", line->frames);
        put_ending(&folder, line);
        buffer_printf(&folder.text, " %" PRIu64 "\n", line->weight);
        if (folder.text.failed)
            return error_no_memory(error);
        fwrite(folder.text.data, 1, folder.text.size, job->out);
    }
    return 0;
}
