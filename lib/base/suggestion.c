#include "lib/base/suggestion.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_WORD = 64,
    MAX_DISTANCE = 2,
};

size_t suggestion_distance(const char *word, const char *candidate)
{
    const size_t length = strnlen(word, MAX_WORD);
    size_t row[MAX_WORD + 1];
    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *candidate; candidate++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            const size_t replaced = diagonal + (tolower((unsigned char)word[i - 1]) !=
                                                tolower((unsigned char)*candidate));
            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

void suggestion_consider(struct suggestion *suggestion, const char *candidate)
{
    const size_t length = strlen(suggestion->word);
    if (length > MAX_WORD || strlen(candidate) > MAX_WORD)
        return;
    const size_t distance = suggestion_distance(suggestion->word, candidate);
    if (distance > MIN((size_t)MAX_DISTANCE, length / 2) ||
        (suggestion->text[0] && distance >= suggestion->distance))
        return;
    suggestion->distance = distance;
    snprintf(suggestion->text, sizeof suggestion->text, " (did you mean '%s'?)", candidate);
}
