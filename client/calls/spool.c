#include "client/calls/spool.h"

#include <errno.h>

#include "lib/base/cursor.h"
#include "lib/base/io.h"

#define CHUNK_SIZE 8192

struct chunk {
    uint64_t offset;
    size_t size;
};

struct spooled_thread {
    const struct flow_thread *thread;
    struct buffer newest;
    ARRAY(struct chunk) chunks;
    ARRAY(int32_t) least_depths; /* of each stretch */
    struct step previous;        /* written, and later read: each is stored as a change from it */
    size_t stretch;              /* being read */
};

static void encode(struct buffer *out, const struct step *step, const struct step *previous)
{
    buffer_put_byte(out, (uint8_t)step->kind);
    buffer_put_varint(out, step->flags);
    buffer_put_difference(out, step->moment.time, previous->moment.time);
    buffer_put_difference(out, (uint64_t)step->moment.wall - step->moment.time,
                          (uint64_t)previous->moment.wall - previous->moment.time);
    buffer_put_difference(out, (uint64_t)step->moment.cpu, 0);
    buffer_put_difference(out, (uint64_t)step->depth, 0);
    buffer_put_difference(out, (uintptr_t)step->name, (uintptr_t)previous->name);
    buffer_put_varint(out, step->began ? step->moment.time - step->began : 0);
    buffer_put_difference(out, step->address, previous->address);
    buffer_put_varint(out, step->target);
    buffer_put_sized(out, step->code, step->code_size);
}

/* Turns the previous step into the next. */
static void decode(struct cursor *in, struct step *step)
{
    const uint64_t wall_offset = (uint64_t)step->moment.wall - step->moment.time;
    step->kind = cursor_u8(in);
    step->flags = (unsigned)cursor_varint(in);
    step->moment.time = cursor_difference(in, step->moment.time);
    step->moment.wall = (int64_t)(cursor_difference(in, wall_offset) + step->moment.time);
    step->moment.cpu = (int32_t)cursor_difference(in, 0);
    step->depth = (int32_t)cursor_difference(in, 0);
    step->name = (const char *)(uintptr_t)cursor_difference(in, (uintptr_t)step->name);
    step->began = step->moment.time - cursor_varint(in);
    step->address = cursor_difference(in, step->address);
    step->target = cursor_varint(in);
    struct cursor code = cursor_sized(in);
    for (step->code_size = 0; code.left > 0 && step->code_size < INSTRUCTION_MAX_SIZE;)
        step->code[step->code_size++] = cursor_u8(&code);
}

static struct spooled_thread *find_thread(struct spool *spool, const struct flow_thread *thread)
{
    while (spool->threads.count <= thread->index)
        if (!ARRAY_PUSH(&spool->threads, NULL))
            return NULL;
    struct spooled_thread **const spooled = &spool->threads.items[thread->index];
    if (!*spooled && (*spooled = calloc(1, sizeof **spooled)))
        (*spooled)->thread = thread;
    return *spooled;
}

static int write_chunk(struct spool *spool, struct spooled_thread *spooled)
{
    if (!spool->file && !(spool->file = tmpfile()))
        return -errno;
    const struct chunk chunk = {spool->file_size, spooled->newest.size};
    if (!ARRAY_PUSH(&spooled->chunks, chunk))
        return -ENOMEM;
    spool->file_size += chunk.size;
    buffer_clear(&spooled->newest);
    return io_write_all(fileno(spool->file), spooled->newest.data, chunk.size);
}

static int add_step(struct spool *spool, const struct step *step)
{
    struct spooled_thread *const spooled = find_thread(spool, step->thread);
    if (!spooled || !ARRAY_RESERVE(&spooled->least_depths, 2))
        return -ENOMEM;
    int32_t *const depths = spooled->least_depths.items;
    if (spooled->least_depths.count == 0)
        depths[spooled->least_depths.count++] = 0;
    if (step->flags & STEP_RESETS_DEPTH)
        depths[spooled->least_depths.count++] = 0;
    const size_t stretch = spooled->least_depths.count - 1;
    depths[stretch] = MIN(depths[stretch], step->depth);

    encode(&spooled->newest, step, &spooled->previous);
    spooled->previous = *step;
    if (spooled->newest.failed)
        return -ENOMEM;
    return spooled->newest.size < CHUNK_SIZE ? 0 : write_chunk(spool, spooled);
}

void spool_add(void *context, const struct step *step)
{
    struct spool *spool = context;
    if (spool->failure == 0)
        spool->failure = add_step(spool, step);
}

static void replay_chunk(struct spooled_thread *spooled, struct bytes chunk,
                         void (*consume)(void *context, const struct step *step), void *context)
{
    for (struct cursor in = cursor_over(chunk.data, chunk.size); in.left > 0;) {
        decode(&in, &spooled->previous);
        struct step step = spooled->previous;
        spooled->stretch += (step.flags & STEP_RESETS_DEPTH) != 0;
        step.depth -= spooled->least_depths.items[spooled->stretch];
        consume(context, &step);
    }
}

int spool_replay(struct spool *spool, void (*consume)(void *context, const struct step *step),
                 void *context)
{
    CLEANUP(buffer_free) struct buffer stored = {0};
    for (size_t i = 0; spool->failure == 0 && i < spool->threads.count; i++) {
        struct spooled_thread *const spooled = spool->threads.items[i];
        if (!spooled)
            continue;
        spooled->previous = (struct step){.thread = spooled->thread};
        ARRAY_FOR_EACH(chunk, &spooled->chunks) {
            const int result =
                buffer_reserve(&stored, chunk->size)
                    ? io_read_at(fileno(spool->file), stored.data, chunk->size, chunk->offset)
                    : -ENOMEM;
            if (result < 0)
                return result;
            replay_chunk(spooled, (struct bytes){stored.data, chunk->size}, consume, context);
        }
        replay_chunk(spooled, buffer_bytes(&spooled->newest), consume, context);
    }
    return spool->failure;
}

void spool_release(struct spool *spool)
{
    for (size_t i = 0; i < spool->threads.count; i++) {
        struct spooled_thread *const spooled = spool->threads.items[i];
        if (!spooled)
            continue;
        buffer_free(&spooled->newest);
        ARRAY_FREE(&spooled->chunks);
        ARRAY_FREE(&spooled->least_depths);
        free(spooled);
    }
    ARRAY_FREE(&spool->threads);
    if (spool->file)
        fclose(spool->file);
}
