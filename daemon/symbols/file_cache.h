/*
 * The files that the child has been sent. They are kept for a short while: long enough to name the
 * last samples of a process that has gone, but not to pin deleted files or mounts.
 */
#pragma once

#include "lib/elf/source_lines.h"
#include "lib/symbols/job.h"

#define FILE_CACHE_SIZE 256

/* Zeroed until a file's lines are first asked for. */
struct cached_sources {
    struct source_lines *lines;
    struct elf_file *dwarf;
    struct elf_file *shared;
    uint64_t weight; /* of their memory */
};

struct cached_file {
    uint64_t key;
    uint64_t used;  /* when, or 0 for a free slot */
    uint64_t asked; /* the last job in which it was checked or asked for */
    struct elf_file *elf;
    struct elf_file *debug;
    int debug_descriptor; /* if there is a debug file */
    bool has_sought_debug;
    bool is_no_elf; /* it could be opened, though: so it holds generated code */
    struct cached_sources sources;
    struct call_frames *frames;
    int descriptor;   /* of the ELF file or JIT map */
    uint64_t written; /* of the ELF file, when it was read */
};

/* Zeroed but for the first two, it is empty. */
struct file_cache {
    int socket;
    uint64_t root_device; /* of the one file system that is never unmounted */
    uint64_t job_number;
    uint64_t job_began;
    uint64_t sources_paid_at; /* when the CPU time that lines took will have been earned */
    struct cached_file files[FILE_CACHE_SIZE];
};

void file_cache_begin_job(struct file_cache *cache);

/* The job's file, asked for if need be, and valid until the next call. Its members may be empty. */
struct cached_file *file_cache_get(struct file_cache *cache, const struct symbol_job *job,
                                   uint32_t index);
/* Fills `debug`, if the file is stripped and there is one. */
void file_cache_seek_debug(struct file_cache *cache, struct cached_file *file, uint32_t index);
/* The file that the DWARF of the job's first file shares with others, for the caller; or NULL. */
struct elf_file *file_cache_ask_for_shared(const struct file_cache *cache,
                                           const struct elf_file *dwarf);
void file_cache_close_sources(struct cached_file *file);

/* Closes the files that have not been used lately. Returns when to call it again. */
uint64_t file_cache_expire(struct file_cache *cache);
