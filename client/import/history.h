/*
 * The threads, processes and mappings of a perf.data over time. Changes are collected in file
 * order, and then settled in order of time. A zeroed history is empty.
 */
#pragma once

#include "client/import/perf_header.h"
#include "lib/format/note.h"

#define HISTORY_NONE MAP_MISSING

struct change {
    uint64_t time;   /* 0 for what perf found in /proc */
    uint64_t latest; /* if `time` is only an estimate; else 0 */
    uint32_t order;
    uint32_t type; /* PERF_RECORD_* */
    bool is_exec;
    int32_t pid;
    int32_t tid;
    int32_t parent_pid;
    int32_t parent_tid;
    const char *comm;
    struct mapping_note mapping;
};

struct history_module {
    struct module_note note;
    uint64_t inode;       /* or 0 */
    const char *landmark; /* of the kernel: a symbol, or a BPF program's only one; or NULL */
    uint64_t landmark_address;
};

/* `earlier` chains the versions of a thread, the images of a pid and the mappings of an image. */
struct thread_version {
    struct thread_note note;
    uint32_t earlier;
};

/* An address space, from a fork or exec to the next. */
struct image {
    struct process_note note;
    uint32_t earlier;
    uint32_t forked_from; /* whose mappings up to `note.from` it shares */
    uint32_t last_mapping;
};

struct image_mapping {
    struct mapping_note note;
    uint32_t earlier;
};

struct history {
    struct dictionary texts;
    ARRAY(struct change) changes;
    ARRAY(struct history_module) modules; /* by id, less one */
    struct map module_ids;
    ARRAY(struct thread_version) threads;
    ARRAY(struct image) images;
    ARRAY(struct image_mapping) mappings;
    struct map last_thread; /* by tid */
    struct map last_image;  /* by pid */
};

void history_release(struct history *history);

/* For a record without its trailer: 1 if it adds a change, whose time may still be set; 0 if not.
 */
int history_add(struct history *history, const struct perf_record *record, uint64_t time);
int history_settle(struct history *history, const struct perf_header *header);

static inline uint32_t history_last(const struct map *last, int32_t id)
{
    return map_get(last, (uint32_t)id, 0);
}

/* Visits the mappings of an image, its own and inherited, as notes. */
int history_visit_mappings(const struct history *history, const struct image *image,
                           note_visitor *visit, void *context);
