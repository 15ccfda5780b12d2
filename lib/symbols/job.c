#include "lib/symbols/job.h"

#include <errno.h>

#include "lib/base/cursor.h"
#include "lib/elf/source_chain.h"

enum entry_kind {
    ENTRY_SYMBOL,
    ENTRY_BOUNDS,
    ENTRY_SOURCE,
};

struct symbol_job *symbol_job_new(enum job_kind kind)
{
    struct symbol_job *job = calloc(1, sizeof *job);
    if (job)
        job->kind = kind;
    return job;
}

void symbol_job_free(struct symbol_job *job)
{
    if (!job)
        return;
    ARRAY_FOR_EACH(file, &job->files)
        free(file->path);
    ARRAY_FREE(&job->files);
    ARRAY_FREE(&job->offsets);
    ARRAY_FREE(&job->mappings);
    stack_dumps_release(&job->dumps);
    free(job->glob);
    buffer_free(&job->reply);
    ARRAY_FREE(&job->symbols);
    ARRAY_FREE(&job->sources);
    ARRAY_FREE(&job->stacks);
    ARRAY_FREE(&job->frames);
    ARRAY_FREE(&job->runtimes);
    ARRAY_FREE(&job->runtime_frames);
    ARRAY_FREE(&job->remarks);
    free(job);
}

void symbol_job_free_all(struct symbol_job *first)
{
    for (struct symbol_job *next; first; first = next) {
        next = first->next;
        symbol_job_free(first);
    }
}

bool symbol_job_add_file(struct symbol_job *job, const struct code_file *file)
{
    struct code_file copy = *file;
    copy.path = strdup(file->path);
    if (copy.path && ARRAY_PUSH(&job->files, copy))
        return true;
    free(copy.path);
    return false;
}

void reply_put_symbol(struct buffer *reply, const struct found_symbol *symbol)
{
    buffer_put_byte(reply, symbol->has_only_bounds ? ENTRY_BOUNDS : ENTRY_SYMBOL);
    buffer_put_varint(reply, symbol->offset);
    buffer_put_varint(reply, symbol->size);
    buffer_put(reply, symbol->name, strnlen(symbol->name, SYMBOL_MAX_NAME));
    buffer_put_byte(reply, 0);
    buffer_put(reply, symbol->owner, strlen(symbol->owner) + 1);
}

void reply_put_source(struct buffer *reply, const struct found_source *source)
{
    buffer_put_byte(reply, ENTRY_SOURCE);
    buffer_put_varint(reply, source->asked);
    buffer_put_varint(reply, source->offset);
    buffer_put_varint(reply, source->size);
    buffer_put_sized(reply, source->positions.data, source->positions.size);
}

static int parse_source(struct symbol_job *job, struct cursor *in)
{
    struct found_source source = {.asked = cursor_varint(in)};
    source.offset = cursor_varint(in);
    source.size = cursor_varint(in);
    struct cursor positions = cursor_sized(in);
    source.positions = (struct bytes){positions.next, positions.left};
    for (size_t depth = 0; positions.left > 0; depth++) {
        const size_t function = strlen(cursor_string(&positions));
        const size_t file = strlen(cursor_string(&positions));
        if (cursor_varint(&positions) > UINT32_MAX || MAX(function, file) > SYMBOL_MAX_NAME ||
            depth == SOURCE_MAX_DEPTH)
            return -EBADMSG;
    }
    if (positions.failed || source.size > UINT64_MAX - source.offset ||
        source.asked - source.offset >= source.size || job->sources.count == job->offsets.count)
        return -EBADMSG;
    return ARRAY_PUSH(&job->sources, source) ? 0 : -ENOMEM;
}

void reply_put_stack(void *reply, struct unwound unwound)
{
    const struct stack stack = unwound.stack;
    buffer_put_varint(reply, stack.depth);
    buffer_put_byte(reply, !unwound.is_whole);
    buffer_put_varint(reply, unwound.end);
    buffer_put(reply, stack.frames, stack.depth * sizeof *stack.frames);
}

void reply_put_stacks(struct buffer *reply, const struct symbol_job *job, struct unwinder *unwinder,
                      const struct unwind_source *source)
{
    unwinder_walk_all(unwinder, source, job->dumps.list.items, job->dumps.list.count,
                      reply_put_stack, reply);
}

static int parse_symbols(struct symbol_job *job, struct cursor *in)
{
    const struct cursor id = cursor_sized(in);
    job->build_id = build_id_from((struct bytes){id.next, id.left});
    while (in->left > 0) {
        const uint8_t kind = cursor_u8(in);
        if (kind == ENTRY_SOURCE) {
            const int result = parse_source(job, in);
            if (result < 0)
                return result;
            continue;
        }
        struct found_symbol symbol = {.has_only_bounds = kind == ENTRY_BOUNDS};
        symbol.offset = cursor_varint(in);
        symbol.size = cursor_varint(in);
        symbol.name = cursor_string(in);
        symbol.owner = cursor_string(in);
        if (symbol.size == 0 || symbol.size > UINT64_MAX - symbol.offset ||
            job->symbols.count == job->offsets.count || strlen(symbol.name) > SYMBOL_MAX_NAME ||
            (*symbol.owner && job->files.items[0].kind != MODULE_KERNEL))
            return -EBADMSG;
        if (!ARRAY_PUSH(&job->symbols, symbol))
            return -ENOMEM;
    }
    return 0;
}

static bool is_remark(const char *text)
{
    size_t length = 0;
    while (text[length] >= ' ' && text[length] <= '~')
        length++;
    return text[length] == '\0' && length <= RUNTIME_MAX_REMARK;
}

static int parse_runtime_findings(struct symbol_job *job, struct cursor *in)
{
    job->wants_haste = cursor_u8(in) != 0;
    for (uint64_t count = cursor_varint(in); count > 0; count--) {
        const struct cursor sized = cursor_sized(in);
        const struct bytes description = {sized.next, sized.left};
        if (!runtime_frame_is_valid(description))
            return -EBADMSG;
        if (!ARRAY_PUSH(&job->runtime_frames, description))
            return -ENOMEM;
    }
    while (in->left > 0) {
        const uint64_t use = cursor_varint(in);
        const char *text = cursor_string(in);
        if (MAX(use, job->remarks.count) >= job->runtimes.count || !is_remark(text))
            return -EBADMSG;
        if (!ARRAY_PUSH(&job->remarks, (struct found_remark){(uint32_t)use, text}))
            return -ENOMEM;
    }
    return 0;
}

static int parse_stacks(struct symbol_job *job, struct cursor *in)
{
    in->big_endian = HOST_IS_BIG_ENDIAN;
    for (size_t i = 0; i < job->dumps.list.count; i++) {
        const uint64_t depth = cursor_varint(in);
        struct unwound_stack stack = {job->frames.count, (uint32_t)depth, cursor_u8(in) != 0, 0};
        stack.end = (uint32_t)cursor_varint(in);
        if (depth > UNWIND_MAX_FRAMES)
            return -EBADMSG;
        if (!ARRAY_PUSH(&job->stacks, stack) || !ARRAY_RESERVE(&job->frames, depth))
            return -ENOMEM;
        for (uint32_t frame = 0; frame < stack.depth; frame++)
            job->frames.items[job->frames.count++] = cursor_u64(in);
    }
    return in->left > 0 ? parse_runtime_findings(job, in) : 0;
}

int symbol_job_parse_reply(struct symbol_job *job)
{
    struct cursor in = cursor_over(job->reply.data, job->reply.size);
    const int result = job->kind == JOB_NAME     ? parse_symbols(job, &in)
                       : job->kind == JOB_UNWIND ? parse_stacks(job, &in)
                                                 : 0;
    return result == 0 && in.failed ? -EBADMSG : result;
}
