/*
 * One JVM as it is being read: its layout, where its code lies, and the reading itself.
 *
 * Memory is read after the sample, when what the sample ran may have been freed and its address
 * used again. Two things keep such code from getting the wrong name. What is remembered has
 * *witnesses*, a few bytes that are read again after each job that relied on it. And what is seen
 * for the first time is trusted only for samples since the JVM last unloaded a class.
 */
#pragma once

#include "lib/runtime/hotspot_layout.h"

#define HOTSPOT_MAX_HEAPS 4

struct code_heap {
    uint64_t start;
    uint64_t size;
    uint64_t segment_map;
    unsigned segment_shift;
};

struct witness {
    uint64_t address;
    uint32_t size;
    uint32_t hash;
};

/* Zeroed but for `process`. */
struct hotspot_vm {
    struct runtime_process *process;
    struct hotspot_layout layout;

    struct code_heap heaps[HOTSPOT_MAX_HEAPS];
    size_t heap_count;
    uint64_t interpreter;
    uint64_t interpreter_size;
    uint64_t call_stub_return; /* where Java returns to the JVM's own code */
    /* It changes when classes are unloaded. Without the JVM's counters, at each collection. */
    struct witness unloading;

    uint64_t now;         /* when the job in hand began to read */
    uint64_t calm_since;  /* no class has been unloaded since, as far as is known */
    uint64_t unloaded;    /* when that was last seen to happen, or 0 */
    bool is_unreadable;   /* it has gone, or too much has been read: so nothing can be confirmed */
    bool lacks_names;     /* a frame of this job was left unnamed for doubt */
    bool is_last_attempt; /* at the job: so only what has been confirmed may be used */

    struct page_cache *pages;
};

/* Fills the second group of members. False until the JVM has generated its interpreter. */
bool hotspot_find_code(struct hotspot_vm *vm);

/*
 * Reads by whole pages, which are kept until hotspot_forget_pages. So it is only for the JVM's
 * areas of code and of class metadata, where the neighbours are of the same kind.
 */
bool hotspot_read(struct hotspot_vm *vm, uint64_t address, void *data, size_t size);
/* A member of the structure at that address, likewise. 0 if it cannot be read. */
uint64_t hotspot_read_member(struct hotspot_vm *vm, uint64_t structure, enum hotspot_fact fact);
/* The same, and reading nothing else. With a structure at 0, it reads a static member. */
uint64_t hotspot_read_member_alone(struct hotspot_vm *vm, uint64_t structure,
                                   enum hotspot_fact fact);
void hotspot_forget_pages(struct hotspot_vm *vm);

struct witness witness_of(uint64_t address, const void *data, size_t size);

/* Witnesses that are read again together. Zeroed when empty. */
struct hearing {
    ARRAY(struct witness) witnesses;
    ARRAY(bool) holds;
    bool failed;
};

/* Returns the index of the first. */
size_t hearing_add(struct hearing *hearing, const struct witness *witnesses, size_t count);
/* False if the JVM cannot be read at all. */
bool hearing_hold(struct hearing *hearing, struct hotspot_vm *vm);
bool hearing_confirms(const struct hearing *hearing, size_t first, size_t count);
void hearing_release(struct hearing *hearing);

/* Takes the present count of unloaded classes as the one to compare with. */
void hotspot_note_unloading(struct hotspot_vm *vm);

/* Reads a number of the JVM's compressed streams. */
uint32_t hotspot_take_number(const struct hotspot_vm *vm, struct cursor *in);
