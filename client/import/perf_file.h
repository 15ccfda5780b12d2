/* The container of perf.data: file or pipe mode, either byte order, compressed or not. */
#pragma once

#include "client/import/perf_abi.h"
#include "lib/base/array.h"
#include "lib/base/cursor.h"
#include "lib/base/error.h"

struct perf_section {
    uint64_t offset;
    uint64_t size;
};

/* A stretch of records in a regular file. */
struct perf_part {
    int descriptor; /* borrowed */
    uint64_t offset;
    uint64_t end;
};

struct perf_file {
    int descriptor; /* borrowed */
    uint64_t size;
    bool big_endian;
    bool is_pipe;
    bool is_unfinished; /* perf never came back to write its header */
    bool is_cut;        /* it is shorter than its header says */

    /* These are unset in pipe mode, where records say the same. */
    uint64_t attr_size;
    struct perf_section attrs;
    struct perf_section event_types;
    struct perf_section features[PERF_FEATURE_BITS];

    ARRAY(struct perf_part) parts; /* several with `perf record --threads` */
    uint64_t unreadable;           /* bytes that the last walk had to leave */
};

struct perf_record {
    uint32_t type;
    uint16_t misc;
    struct cursor whole; /* with its header */
    struct cursor body;
    struct perf_part attachment; /* the trace or the formats that follow it */
};

/* -EMEDIUMTYPE if it is no perf.data. Release the file whatever the result. */
int perf_file_open(struct perf_file *file, int descriptor, struct error *error);
void perf_file_release(struct perf_file *file);

/* Adds a file that holds records alone. */
int perf_file_add_part(struct perf_file *file, int descriptor);

/* Replaces `contents`, and gives a cursor over them. -EBADMSG if they are not in the file. */
int perf_file_load(const struct perf_file *file, struct perf_section section,
                   struct buffer *contents, struct cursor *in);

/* A negative result ends the walk and is returned. */
typedef int perf_record_visitor(void *context, const struct perf_record *record);

/* Visits every record, decompressed, in file order, as far as the file can be read. */
int perf_file_walk(struct perf_file *file, perf_record_visitor *visit, void *context);
