/* Writes a list of numbers into JSON, as an array or as the shorter text that data.js describes. */
#pragma once

#include "client/cli/json_writer.h"

/* Zeroed but for its first two members. One list is written at a time. */
struct packer {
    struct json_writer *json;
    bool writes_arrays;
    const char *key;
    struct buffer text;
};

void packer_begin(struct packer *packer, const char *key);
void packer_put(struct packer *packer, uint64_t number);
/* A lack of memory shows when the JSON is finished. */
void packer_end(struct packer *packer);
