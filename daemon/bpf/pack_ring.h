/*
 * What pack.bpf.c shares with the daemon: a ring for each CPU, and the records in it. A record is a
 * header, the payload that the tracepoint's perf event would have given, and then whichever of its
 * parts the header lists, in the order of enum pack_part. Positions count bytes, and never wrap. A
 * record that begins near the ring's end runs on past it, so each lies in one piece.
 */
#pragma once

#include <linux/types.h>

#define PACK_MAX_CPUS 8192
#define PACK_MAX_RECORD 96
/* The lane is woken each time that this part of the ring has been written. */
#define PACK_WAKE_FRACTION 4
/* In a flood, only one untimed hit in this many reads the clock. */
#define PACK_STAMP_EVERY 8

#define PACK_NOT_CALIBRATED 0xffffffff

enum pack_kind {
    PACK_SYS_ENTER,
    PACK_SYS_EXIT,
    PACK_SWITCH,
    PACK_WAKING,
    PACK_WAKEUP,
    PACK_WAKEUP_NEW,
    PACK_MIGRATE,
    PACK_KINDS,
};

enum pack_part {
    PACK_IDS = 1 << 0,          /* pid and tid, of 4 bytes each */
    PACK_CGROUP = 1 << 1,       /* its id */
    PACK_TIME = 1 << 2,         /* an untimed hit may have one too, as an anchor */
    PACK_FOLLOWS_LOSS = 1 << 3, /* takes no room */
};

struct pack_header {
    __u32 perf_head; /* the low half of the head of the CPU's perf ring: the record's place there */
    __u8 kind;
    __u8 size;
    __u8 parts;
    __u8 level; /* of thinning */
};

/* What is asked of one kind. It is fixed when the programs are loaded. */
struct pack_request {
    __u64 period; /* 0 for a kind that is not wanted */
    __u32 parts;  /* that each record has */
};

enum pack_mode {
    PACK_OFF,
    PACK_COUNTS,  /* only counts the hits */
    PACK_RECORDS, /* plus N: records one hit in its period times 16^N */
};

/* A program never interrupts itself, so only the head needs atomic changes. */
struct pack_ring {
    /* The daemon writes these. */
    __u64 tail;
    __u64 perf_head_address; /* in the kernel */
    __u8 modes[PACK_KINDS];

    /* The programs write the rest. */
    _Alignas(64) __u64 head;
    /* While a kind's record is not whole: its position times 256, plus its size. Otherwise 0. */
    __u64 writing[PACK_KINDS];
    __u64 stamped_at;
    __u64 stamp_epoch;
    __u32 density;
    __u32 unstamped;
    __u32 has_lost;
    __u64 passed[PACK_KINDS]; /* hits since the last record */
    __u64 counted[PACK_KINDS];
    __u64 lost[PACK_KINDS];

    _Alignas(64) __u8 data[];
};
