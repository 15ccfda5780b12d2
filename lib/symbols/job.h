/*
 * A question for the symbolizer, and then its answer. A job owns all that it points to, and belongs
 * to one thread at a time.
 */
#pragma once

#include "lib/base/cleanup.h"
#include "lib/base/queue.h"
#include "lib/format/note.h"
#include "lib/perf/process_record.h"
#include "lib/runtime/runtimes.h"

#define SYMBOL_MAX_NAME 16384 /* a longer one is cut */

/* A process that has or had a file mapped, through which it may be reached. */
struct file_user {
    int32_t pid;
    int32_t ancestor; /* the nearest that is alive, or 0 */
    bool has_ended;
    uint64_t started; /* 0 if unknown */
    uint64_t start;   /* of its mapping */
    uint64_t size;
    uint64_t offset;
};

struct code_file {
    uint64_t key; /* equal for the same file */
    enum module_kind kind;
    char *path;
    struct file_identity identity;
    uint64_t first_mapped;
    struct file_user user;
};

/* A function; or, with an empty name and no bounds, a stretch that is known to hold none. */
struct found_symbol {
    uint64_t offset;
    uint64_t size;
    const char *name;
    const char *owner; /* in the kernel, as kallsyms names it; otherwise "" */
    bool has_only_bounds;
};

/* A stretch of code that comes from one place in the source. */
struct found_source {
    uint64_t asked; /* an offset in it */
    uint64_t offset;
    uint64_t size;
    struct bytes positions; /* function, file and line of each, innermost first; may be empty */
};

struct unwound_stack {
    size_t first_frame; /* leaf first */
    uint32_t depth;
    bool is_truncated;
    uint32_t end;
};

struct found_remark {
    uint32_t use; /* among the job's runtimes */
    const char *text;
};

/*
 * A JOB_NAME may have a second file, which is a JIT's map. After another map it is the older one;
 * after a mapped file it serves if that is no ELF file.
 */
enum job_kind {
    JOB_NAME,   /* the build id of one file, and its functions and lines at `offsets` */
    JOB_UNWIND, /* the stack of each dump */
    JOB_LIST,   /* the functions of one file that match `glob` */
    JOB_CODE,   /* the code and all the functions of one file */
    JOB_PYTHON, /* the struct python_build of one file, or nothing if it has none */
};

struct symbol_job {
    struct queue_item item;
    struct symbol_job *next; /* for the client */
    enum job_kind kind;

    /* Gets the job back, on any thread and under the symbolizer's lock. */
    void (*deliver)(void *client, struct symbol_job *job);
    void *client;
    void *subject; /* this and the next three are the client's own */
    uint64_t segment;
    uint64_t from;
    uint64_t until;

    ARRAY(struct code_file) files;
    ARRAY(uint64_t) offsets; /* ascending, and distinct */
    ARRAY(struct unwind_mapping) mappings;
    ARRAY(struct runtime_use) runtimes;
    struct stack_dumps dumps;
    char *glob;
    uint64_t limit;
    bool skips_sources;

    int result;
    uint64_t answered; /* when */
    uint64_t duration;
    struct buffer reply; /* holds the symbols' texts */
    struct build_id build_id;
    ARRAY(struct found_symbol) symbols;
    ARRAY(struct found_source) sources;
    ARRAY(struct unwound_stack) stacks; /* one for each dump */
    ARRAY(uint64_t) frames;
    ARRAY(struct bytes) runtime_frames; /* their descriptions, by the numbers in `frames` */
    ARRAY(struct found_remark) remarks;
    bool wants_haste;
};

/* NULL without memory. */
struct symbol_job *symbol_job_new(enum job_kind kind);
void symbol_job_free(struct symbol_job *job);
DEFINE_CLEANUP(struct symbol_job *, symbol_job_free)

/* Frees a list that is linked by `next`. */
void symbol_job_free_all(struct symbol_job *first);

/* Adds a copy of the file and its path. False without memory. */
bool symbol_job_add_file(struct symbol_job *job, const struct code_file *file);

/* The reply to a JOB_NAME is a build id, with its size before it, and then any number of these. */
void reply_put_symbol(struct buffer *reply, const struct found_symbol *symbol);
void reply_put_source(struct buffer *reply, const struct found_source *source);
/* That to a JOB_UNWIND has a stack for each dump, and may go on as runtime_walk.h says. */
unwound_visitor reply_put_stack;
void reply_put_stacks(struct buffer *reply, const struct symbol_job *job, struct unwinder *unwinder,
                      const struct unwind_source *source);
/* Fills the job's results from its reply, which is not trusted. -EBADMSG or -ENOMEM. */
int symbol_job_parse_reply(struct symbol_job *job);
