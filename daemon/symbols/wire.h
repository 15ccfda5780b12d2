/* Messages between the symbolizer and its child, which are the same program, on a stream socket. */
#pragma once

#include "lib/elf/debug_link.h"
#include "lib/symbols/job.h"

#define WIRE_MAX_SIZE (256U << 20)

/* The first message is a job's; the child may then ask for files, and ends with a reply. */
enum wire_type {
    WIRE_READY,       /* from the child, once it is confined; `value` is 0 or a negative errno */
    WIRE_JOB,         /* `value` is its kind. One with dumps has their pool's descriptor */
    WIRE_NEED_FILE,   /* `value` is its index in the job. Asking again gives the next candidate */
    WIRE_NEED_DEBUG,  /* likewise for its debug file, with the link to it as the payload */
    WIRE_NEED_SHARED, /* and for the file that dwz has moved part of that to */
    WIRE_FILE,        /* with a descriptor, unless no candidate is left */
    WIRE_NEED_MEMORY, /* `value` is an index of the job's runtimes. See process_memory.h */
    WIRE_MEMORY,
    WIRE_REPLY, /* `value` is 0 or a negative errno */
};

struct wire_header {
    uint32_t type; /* enum wire_type */
    int32_t value;
    uint64_t size;
};

/* Both give -ETIMEDOUT at the deadline, and -EPIPE once the other end has gone. */
int wire_send(int socket, enum wire_type type, int32_t value, struct bytes payload, int descriptor,
              uint64_t deadline);
/* `descriptor` gets one or -1; if it is NULL, none is accepted. */
int wire_receive(int socket, struct wire_header *header, struct buffer *payload, int *descriptor,
                 uint64_t deadline);
/* Waits until something can be received. */
int wire_wait(int socket, uint64_t deadline);

/* Without its checksum. What is parsed points into the payload. */
void wire_put_debug_link(struct buffer *out, const struct debug_link *link);
struct debug_link wire_parse_debug_link(struct bytes payload);

/* The question alone, without the files' paths. */
void wire_put_job(struct buffer *out, const struct symbol_job *job);
int wire_parse_job(struct bytes payload, struct symbol_job *job);
