/* Prints a daemon's answer as text. */
#pragma once

#include <jansson.h>

#include "client/cli/command.h"
#include "client/cli/text.h"
#include "lib/base/quantity.h"

struct answer {
    const struct invocation *invocation;
    const json_t *reply; /* with "file", "bytes" and "window" if a recording was saved */
    const char *prefix;  /* of each line: the daemon's name in a fleet, otherwise "" */
    FILE *out;
};

/* Returns 0, or -ENOMEM. */
typedef int answer_printer(const struct answer *answer);

/* A line, after the answer's prefix. */
#define answer_print(answer, format, ...)                                                          \
    text_print((answer)->out, "%s" format "\n", (answer)->prefix, __VA_ARGS__)

/* A member that is a wall time, in the reader's zone; "-" if it is absent. */
struct time_text answer_time(const struct answer *answer, const json_t *object, const char *key,
                             unsigned decimals);
/* A member that is a size or a count. */
struct quantity answer_size(const json_t *object, const char *key);
struct quantity answer_count(const json_t *object, const char *key);

/* "VERB FILE (SIZE): FROM to UNTIL", where the file is the reply's member `key`. */
void answer_print_recording(const struct answer *answer, const char *verb, const char *key);
/* Printers for a recording that was saved, and for lists of files and pins. */
answer_printer answer_print_saved, answer_print_listing;
