#include "daemon/symbols/unwind_job.h"

#include <errno.h>

#include "daemon/symbols/wire.h"
#include "lib/base/clock.h"

struct files {
    struct file_cache *cache;
    const struct symbol_job *job;
    uint64_t *keys; /* 0 until a stack leads through that file */
};

static struct call_frames *open_file(void *context, uint32_t index)
{
    const struct files *files = context;
    struct cached_file *file = file_cache_get(files->cache, files->job, index);
    if (file->elf && !file->frames) {
        file_cache_seek_debug(files->cache, file, index);
        file->frames = call_frames_new(machine_native(), file->elf, file->debug);
    }
    return file->frames;
}

/* A file that was overwritten in place must not get the rules of what it held before. */
static uint64_t key_of_file(void *context, uint32_t index)
{
    const struct files *files = context;
    if (files->keys[index] == 0) {
        const struct cached_file *file = file_cache_get(files->cache, files->job, index);
        files->keys[index] = file->is_no_elf ? UNWIND_KEY_OF_NO_ELF : file->key + file->written;
    }
    return files->keys[index];
}

static const struct elf_file *open_runtime(void *context, uint32_t index)
{
    const struct files *files = context;
    return file_cache_get(files->cache, files->job, index)->elf;
}

static void read_memory(void *context, uint32_t use, struct runtime_piece *pieces, size_t count)
{
    const struct files *files = context;
    CLEANUP(buffer_free) struct buffer message = {0};
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].size == 0)
            continue;
        buffer_put_varint(&message, pieces[i].address);
        buffer_put_varint(&message, pieces[i].size);
    }
    struct wire_header header;
    if (message.failed ||
        wire_send(files->cache->socket, WIRE_NEED_MEMORY, (int32_t)use, buffer_bytes(&message), -1,
                  TIME_NEVER) < 0 ||
        wire_receive(files->cache->socket, &header, &message, NULL, TIME_NEVER) < 0)
        return;
    struct cursor in = cursor_over(message.data, message.size);
    for (struct runtime_piece *piece = pieces; piece < pieces + count; piece++) {
        piece->failure = piece->size > 0 ? cursor_u8(&in) : 0;
        const uint8_t *data = piece->failure == 0 ? cursor_take(&in, piece->size) : NULL;
        if (in.failed)
            piece->failure = EIO;
        else if (data && piece->size > 0)
            memcpy(piece->data, data, piece->size);
    }
}

int unwind_job_answer(struct unwind_state *state, struct file_cache *cache,
                      const struct symbol_job *job, int pool, struct buffer *reply)
{
    if (!state->walker)
        state->walker = runtime_walker_new(machine_native());
    if (!state->pool.data)
        state->pool = stack_pool_map(pool);
    CLEANUP(free_pointer) uint64_t *keys = calloc(job->files.count + 1, sizeof *keys);
    if (!state->walker || !keys)
        return -ENOMEM;
    struct files files = {cache, job, keys};
    const struct unwind_source source = {state->pool, job->mappings.items, key_of_file, open_file,
                                         .context = &files};
    const struct runtime_job walk = {.uses = job->runtimes.items,
                                     .use_count = job->runtimes.count,
                                     .dumps = job->dumps.list.items,
                                     .dump_count = job->dumps.list.count,
                                     .now = clock_now(),
                                     .open_file = open_runtime,
                                     .read = read_memory,
                                     .put_stack = reply_put_stack};
    runtime_walker_answer(state->walker, &walk, &source, reply);
    return 0;
}
