#include "client/read/line_notes.h"

#include "client/read/budget.h"
#include "lib/base/cursor.h"

struct known_source {
    struct bytes chain;
    uint64_t monitors;
    const struct code_lines *lines; /* set at its first use */
};

int line_notes_add(struct line_notes *notes, const struct note *note)
{
    if (note->type == NOTE_TEXT)
        return ARRAY_PUSH(&notes->texts, note->text.text) &&
                       map_put(&notes->text_by_id, note->text.id, note->text.module,
                               (uint32_t)notes->texts.count - 1)
                   ? 0
                   : -ENOMEM;
    const struct source_note *source = &note->source;
    if (!ARRAY_PUSH(&notes->sources, (struct known_source){source->chain, source->monitors, NULL}))
        return -ENOMEM;
    return range_index_add(&notes->source_index, source->module, source->offset, source->size,
                           ALL_TIME, notes->sources.count - 1);
}

int line_notes_finish(struct line_notes *notes)
{
    return range_index_finish(&notes->source_index);
}

uint64_t line_notes_weight(const struct line_notes *notes)
{
    return ARRAY_WEIGHT(&notes->sources) + range_index_weight(&notes->source_index) +
           ARRAY_WEIGHT(&notes->texts) + map_weight(&notes->text_by_id);
}

void line_notes_release(struct line_notes *notes)
{
    ARRAY_FREE(&notes->sources);
    range_index_release(&notes->source_index);
    ARRAY_FREE(&notes->texts);
    map_free(&notes->text_by_id);
}

bool line_notes_has_module(const struct line_notes *notes, uint32_t module)
{
    return range_index_list(&notes->source_index, module).count > 0;
}

static const char *read_text(const struct line_notes *notes, uint32_t module, struct cursor *in)
{
    const uint32_t index = map_get(&notes->text_by_id, cursor_varint(in), module);
    if (index == MAP_MISSING)
        cursor_fail(in);
    return index == MAP_MISSING ? "" : notes->texts.items[index];
}

int line_notes_find(struct line_notes *notes, struct names *names, const struct module_note *module,
                    uint64_t offset, const struct code_lines **lines)
{
    const struct range *range =
        range_index_find(&notes->source_index, module->id, offset, 0, &ALL_TIME);
    struct known_source *source = range ? &notes->sources.items[range->item] : NULL;
    *lines = source ? source->lines : NULL;
    if (!source || source->lines)
        return 0;
    struct source_chain chain;
    struct cursor in = cursor_over(source->chain.data, source->chain.size);
    for (chain.depth = 0; in.left > 0 && chain.depth < SOURCE_MAX_DEPTH; chain.depth++) {
        struct source_position *position = &chain.positions[chain.depth];
        position->function = read_text(notes, module->id, &in);
        position->directory = "";
        position->file = read_text(notes, module->id, &in);
        position->line = (uint32_t)cursor_varint(&in);
    }
    if (in.failed || in.left > 0 || chain.depth == 0)
        return 0;
    *lines = source->lines =
        names_lines(names, &chain, source->monitors, module->path, module->kind == MODULE_RUNTIME);
    return *lines ? 0 : -ENOMEM;
}
