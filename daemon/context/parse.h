/* Takes numbers out of the text of files in /proc and in cgroups. Every text ends in a NUL. */
#pragma once

#include "lib/format/context.h"

#define MAX_FILE_KEYS 8
#define DISK_NAME_SIZE 64

enum key_unit {
    IN_OWN_UNIT, /* that of the counter */
    IN_MICROSECONDS,
    IN_KIBIBYTES,
    IN_PAGES,
};

struct file_key {
    /*
     * The first word of its line. One that ends in '_' sums all lines that begin so, and "" is a
     * file that holds only a number. NULL ends a list of keys.
     */
    const char *word;
    enum context_counter counter;
    enum key_unit unit;
};

/*
 * Reads lines such as "nr_periods 12", "MemTotal: 12 kB" and "some avg10=0.00 total=12". Sets a
 * value for each key, in its counter's unit, and returns a bit for each key that had a number.
 */
unsigned parse_keys(const char *text, const struct file_key *keys, uint64_t values[MAX_FILE_KEYS]);

/* Nanoseconds, summed over CPUs. */
struct cpu_times {
    uint64_t used;
    uint64_t stolen;
    uint64_t waiting_for_io;
};

/* The first line of /proc/stat. */
bool parse_cpu_times(const char *text, struct cpu_times *times);

struct disk_line {
    char name[DISK_NAME_SIZE]; /* as in /sys/block */
    uint64_t device;
    uint64_t busy;
    uint64_t requests;
    uint64_t wait;
};

/* Takes the next line of /proc/diskstats that is well formed. False at the end. */
bool parse_disk(const char **text, struct disk_line *disk);
