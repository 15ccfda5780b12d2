/* Finds the known word that a misspelled one was meant to be. */
#pragma once

#include <stddef.h>

/* Set `word`, and leave the rest zero. */
struct suggestion {
    const char *word;
    size_t distance;
    char text[96]; /* " (did you mean 'x'?)", or "" if nothing is near */
};

/* How many letters must change to turn the first 64 of `word` into `candidate`, ignoring case. */
size_t suggestion_distance(const char *word, const char *candidate);
void suggestion_consider(struct suggestion *suggestion, const char *candidate);
