#include "daemon/symbols/file_cache.h"

#include <errno.h>
#include <malloc.h>
#include <sys/stat.h>

#include "daemon/symbols/wire.h"
#include "lib/base/clock.h"

#define KEEP_FOR (10 * SECOND)
#define KEEP_DWARF_FOR (5 * MINUTE)

/* The next candidate, or -1. */
static int ask(const struct file_cache *cache, enum wire_type type, uint32_t index,
               struct bytes payload)
{
    CLEANUP(buffer_free) struct buffer nothing = {0};
    struct wire_header header;
    int descriptor = -1;
    if (wire_send(cache->socket, type, (int32_t)index, payload, -1, TIME_NEVER) == 0)
        wire_receive(cache->socket, &header, &nothing, &descriptor, TIME_NEVER);
    return descriptor;
}

/* The first candidate that is an ELF file with that build id, if one is given. */
static struct elf_file *ask_for_elf(const struct file_cache *cache, uint32_t index, struct bytes id,
                                    struct cached_file *cached)
{
    for (;;) {
        CLEANUP(close_descriptor) int descriptor = ask(cache, WIRE_NEED_FILE, index, id);
        struct elf_file *file;
        if (descriptor < 0)
            return NULL;
        const int opened = elf_file_open(descriptor, &file, NULL);
        cached->is_no_elf = opened == -ENOEXEC;
        if (opened < 0)
            continue;
        const struct bytes own = elf_file_build_id(file);
        if (id.size == 0 || (own.size == id.size && memcmp(own.data, id.data, id.size) == 0)) {
            cached->descriptor = take_descriptor(&descriptor);
            return file;
        }
        elf_file_free(file);
    }
}

void file_cache_close_sources(struct cached_file *file)
{
    source_lines_free(file->sources.lines);
    elf_file_free(file->sources.dwarf);
    elf_file_free(file->sources.shared);
    file->sources = (struct cached_sources){0};
}

static void close_file(struct cached_file *file)
{
    if (file->used == 0)
        return;
    call_frames_free(file->frames);
    file_cache_close_sources(file);
    if (file->debug)
        close_descriptor(&file->debug_descriptor);
    elf_file_free(file->debug);
    elf_file_free(file->elf);
    close_descriptor(&file->descriptor);
    *file = (struct cached_file){0};
}

void file_cache_begin_job(struct file_cache *cache)
{
    cache->job_number++;
    cache->job_began = clock_now();
}

static struct cached_file *find_slot(struct file_cache *cache, uint64_t key)
{
    struct cached_file *oldest = cache->files;
    for (struct cached_file *file = oldest; file < cache->files + FILE_CACHE_SIZE; file++) {
        if (file->used != 0 && file->key == key)
            return file;
        if (file->used < oldest->used)
            oldest = file;
    }
    close_file(oldest);
    *oldest = (struct cached_file){.key = key, .descriptor = -1};
    return oldest;
}

static uint64_t time_written(const struct cached_file *file)
{
    struct stat status;
    return fstat(file->descriptor, &status) < 0 ? 0 : clock_nanoseconds(status.st_mtim);
}

struct cached_file *file_cache_get(struct file_cache *cache, const struct symbol_job *job,
                                   uint32_t index)
{
    const struct code_file *wanted = &job->files.items[index];
    struct cached_file *file = find_slot(cache, wanted->key);
    if (file->asked == cache->job_number)
        return file;
    /* A mapping of a file that was overwritten shows another program's names. */
    if (file->elf && time_written(file) != file->written) {
        close_file(file);
        file = find_slot(cache, wanted->key);
    }
    file->used = cache->job_began;
    file->asked = cache->job_number;
    if (file->elf || wanted->kind == MODULE_ANONYMOUS)
        return file;
    if (wanted->kind != MODULE_JIT) {
        file->elf = ask_for_elf(cache, index, build_id_bytes(&wanted->identity.build_id), file);
        file->written = time_written(file);
        return file;
    }
    /* A runtime may write a new map in place of its old one. */
    const int newest = ask(cache, WIRE_NEED_FILE, index, (struct bytes){0});
    if (newest >= 0) {
        close_descriptor(&file->descriptor);
        file->descriptor = newest;
    }
    return file;
}

/* The first candidate that the link means, or NULL. */
static struct elf_file *ask_for_linked(const struct file_cache *cache, enum wire_type type,
                                       uint32_t index, const struct debug_link *link, int *kept)
{
    CLEANUP(buffer_free) struct buffer question = {0};
    wire_put_debug_link(&question, link);
    for (;;) {
        CLEANUP(close_descriptor) int descriptor = ask(cache, type, index, buffer_bytes(&question));
        CLEANUP(elf_file_free_pointer) struct elf_file *file = NULL;
        if (descriptor < 0)
            return NULL;
        if (elf_file_open(descriptor, &file, NULL) == 0 && debug_link_matches(link, file)) {
            *kept = take_descriptor(&descriptor);
            return TAKE_POINTER(file);
        }
    }
}

void file_cache_seek_debug(struct file_cache *cache, struct cached_file *file, uint32_t index)
{
    if (!file->elf || file->has_sought_debug)
        return;
    file->has_sought_debug = true;
    struct debug_link link;
    if (debug_link_is_needed(file->elf) && debug_link_of(file->elf, &link))
        file->debug = ask_for_linked(cache, WIRE_NEED_DEBUG, index, &link, &file->debug_descriptor);
}

struct elf_file *file_cache_ask_for_shared(const struct file_cache *cache,
                                           const struct elf_file *dwarf)
{
    CLEANUP(close_descriptor) int descriptor = -1;
    struct debug_link link;
    return debug_link_shared_by(dwarf, &link)
               ? ask_for_linked(cache, WIRE_NEED_SHARED, 0, &link, &descriptor)
               : NULL;
}

static bool pins_nothing(const struct file_cache *cache, int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && status.st_dev == cache->root_device &&
           status.st_nlink > 0;
}

/* DWARF takes long to read again, so it is kept for longer where that is in nobody's way. */
static uint64_t expiry_of(const struct file_cache *cache, const struct cached_file *file)
{
    const bool stays = file->sources.dwarf && pins_nothing(cache, file->descriptor) &&
                       (!file->debug || pins_nothing(cache, file->debug_descriptor));
    return file->used + (stays ? KEEP_DWARF_FOR : KEEP_FOR);
}

uint64_t file_cache_expire(struct file_cache *cache)
{
    const uint64_t now = clock_now();
    uint64_t next = TIME_NEVER;
    bool has_closed = false;
    for (struct cached_file *file = cache->files; file < cache->files + FILE_CACHE_SIZE; file++) {
        if (file->used == 0)
            continue;
        const uint64_t expiry = expiry_of(cache, file);
        if (now >= expiry) {
            close_file(file);
            has_closed = true;
        } else {
            next = MIN(next,
                       MIN(expiry, now + KEEP_FOR) + KEEP_FOR / 2); /* so that several share it */
        }
    }
    if (has_closed)
        malloc_trim(0);
    return next;
}
