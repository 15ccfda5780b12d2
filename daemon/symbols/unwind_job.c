#include "daemon/symbols/unwind_job.h"

#include <errno.h>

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

int unwind_job_answer(struct unwind_state *state, struct file_cache *cache,
                      const struct symbol_job *job, int pool, struct buffer *reply)
{
    if (!state->unwinder)
        state->unwinder = unwinder_new(machine_native());
    if (!state->pool.data)
        state->pool = stack_pool_map(pool);
    CLEANUP(free_pointer) uint64_t *keys = calloc(job->files.count + 1, sizeof *keys);
    if (!state->unwinder || !keys)
        return -ENOMEM;
    struct files files = {cache, job, keys};
    const struct unwind_source source = {state->pool, job->mappings.items, key_of_file, open_file,
                                         &files};
    reply_put_stacks(reply, job, state->unwinder, &source);
    return 0;
}
