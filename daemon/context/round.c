#include "daemon/context/round.h"

void context_round_add(struct context_round *round, enum context_counter counter,
                       const char *subject, uint64_t from, uint64_t value)
{
    if (value == 0 && !context_definitions[counter].is_gauge)
        return;
    const struct context_reading reading = {counter, subject ? round->subjects.size : OF_HOST, from,
                                            value};
    if (subject)
        buffer_put(&round->subjects, subject, strlen(subject) + 1);
    round->is_partial |= round->subjects.failed || !ARRAY_PUSH(&round->readings, reading);
}

void context_round_free(struct context_round *round)
{
    if (!round)
        return;
    ARRAY_FREE(&round->readings);
    buffer_free(&round->subjects);
    free(round);
}
