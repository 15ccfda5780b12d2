/*
 * The model is what a lane's encoder and decoder both know after each sample, and predict from.
 * Every change to it is a change of the format: docs/format-samples.md specifies it.
 */
#pragma once

#include "lib/base/dictionary.h"
#include "lib/format/code.h"
#include "lib/format/layout.h"
#include "lib/format/sample.h"
#include "lib/format/stream.h"

/* A reader refuses a block that exceeds these limits. The last one limits a whole model. */
#define BLOCK_MAX_ENTRIES (1U << 16)
#define BLOCK_MAX_FRAMES (1U << 18)
#define BLOCK_MAX_VALUES (1U << 19)
#define MODEL_MAX_WEIGHT (128U << 20)

/* What an item adds to a model's weight: about the bytes that it takes. */
#define ITEM_WEIGHT 64

enum column {
    COLUMN_RUNS,
    COLUMN_CODES,
    COLUMN_TOKENS,
    COLUMN_THREADS,
    COLUMN_TEXTS,
    COLUMN_BINDINGS,

    COLUMN_BRANCH_ROOTS,
    COLUMN_PAGES,
    COLUMN_PAGE_FILES,
    COLUMN_PAGE_NUMBERS,
    COLUMN_HIGH_BYTES,
    COLUMN_LOW_BYTES,
    COLUMN_TIMES,
    COLUMN_COUNT,
};

enum code {
    CODE_NEW_TOKEN,
    CODE_ANCHOR,
    CODE_LOSS,
    CODE_BINDING,
    CODE_FIRST_TOKEN,
};

/* A token's shape is these flags, and above them a mode for each of the first slots. */
enum shape_flag {
    SHAPE_IN_KERNEL = 1 << 0,
    SHAPE_OTHER_THREAD = 1 << 1,
    SHAPE_OTHER_PID = 1 << 2,
};

enum {
    MODE_BITS = 4,

    CACHE_SIZE = 256,
    RECENT_CONTEXTS = 512, /* more than there are system calls */
};

/* How a slot's value follows from what is known. */
enum mode {
    MODE_SAME,              /* as in the row */
    MODE_EARLIER,           /* as in the row before it last changed */
    MODE_LATEST,            /* as in the event's last sample */
    MODE_STRIDE,            /* the row's last change again */
    MODE_NEW = MODE_STRIDE, /* for a reference: the column gives its branch */
    MODE_THREAD,            /* the sample's tid */
    MODE_CACHED,            /* the column gives its place in the slot's cache */
    MODE_DELTA,             /* the column gives its difference from the row's */
    MODE_NEAR,              /* the column gives its difference from the event's last */
    MODE_PLAIN,             /* the column gives it */
    MODE_COPY,              /* and up: a slot of the sample before, counted from its last */
    MODE_COUNT = 1 << MODE_BITS,
};

/*
 * A new text or stack is announced by its *branch*: twice its number of new frames (1 for a text),
 * plus one if they continue a known stack. References have no use for the modes from MODE_COPY up,
 * so those stand for the commonest branches.
 */
enum {
    BRANCH_SINGLE = 2,
    BRANCH_LAST_MODE = BRANCH_SINGLE + MODE_COUNT - 1 - MODE_COPY,
};

/* A row has a cell for each slot that it predicts. */
struct cell {
    uint64_t value;
    uint64_t earlier;
};

/* The usual distance of a time from its base, and how far off that usually is. */
struct pace {
    uint64_t distance;
    uint32_t error_bits; /* in sixteenths */
};

/* A context is an event with one value of its key. */
struct context {
    uint64_t key;
    uint32_t event;
    uint32_t row; /* its first cell */
};

struct token {
    uint64_t shape;
    uint32_t context; /* whose key is 0 unless it is KEY_IN_TOKEN */
    struct pace pace;
};

struct model_thread {
    int32_t tid;
    int32_t pid;
    /* For the encoder: the last block that listed this thread as used, and its index there. */
    uint32_t used_in;
    uint32_t use;
};

struct model_cpu {
    uint64_t sequence;
    uint64_t until;
    uint64_t time;
    uint64_t reference_time;
    uint32_t thread;
};

struct recent_context {
    uint64_t key;
    uint32_t context;
    uint32_t row;
};

struct model_event {
    struct layout *layout;
    uint32_t index;
    uint32_t context;    /* of key 0 */
    bool follows_period; /* a clock as the reference */
    struct pace pace;    /* that new tokens start with */
    uint32_t thread;     /* whose row was last looked up, and that row */
    uint32_t thread_row;
    uint64_t *latest;  /* the slots of its last sample */
    uint64_t *current; /* the slots of the sample being coded */
    uint64_t *caches;
    struct buffer *columns; /* the encoder's, and its to free */
    /* These repeat what is found elsewhere, to shorten the chain of loads from event to row. */
    struct slot key; /* a mask of 0 unless it is a number in the token */
    struct recent_context recent_contexts[RECENT_CONTEXTS]; /* by the low bits of their keys */
    uint64_t storage[];
};

struct model {
    const struct stream *stream;
    struct model_event **events; /* each made at its first sample */
    ARRAY(struct cell) cells;
    ARRAY(struct context) contexts;
    ARRAY(struct token) tokens;
    ARRAY(struct model_thread) threads;
    ARRAY(struct model_cpu) cpus;
    struct map context_by_key;
    struct map row_by_thread;
    struct map thread_by_tid;
    struct map cpu_by_number;
    struct dictionary texts;

    const struct model_event *previous; /* of the last sample */
    struct pace anchor_pace;
    int32_t newest_tid;
    uint64_t run_time; /* the last run's `until` */

    size_t weight;
    size_t event_weight; /* the part that does not grow with the samples */
};

/* Starts a zeroed model. False without memory. */
bool model_start(struct model *model, const struct stream *stream);
/* Leaves it zeroed. */
void model_release(struct model *model);

/* Each finds the item or adds it. NULL or MAP_MISSING without memory. */
struct model_event *model_add_event(struct model *model, uint32_t index);
uint32_t model_find_context(struct model *model, struct model_event *event, uint64_t key);
uint32_t model_thread(struct model *model, int32_t tid);
uint32_t model_thread_row(struct model *model, struct model_event *event, uint32_t thread);
struct model_cpu *model_cpu(struct model *model, int32_t cpu);
uint32_t model_text(struct model *model, struct bytes text);
uint32_t model_add_token(struct model *model, uint32_t context, uint64_t shape);

static inline struct model_event *model_event(struct model *model, uint32_t index)
{
    return model->events[index] ? model->events[index] : model_add_event(model, index);
}

static inline uint32_t model_context(struct model *model, struct model_event *event, uint64_t key)
{
    const struct recent_context *recent = &event->recent_contexts[key % RECENT_CONTEXTS];
    return recent->key == key ? recent->context : model_find_context(model, event, key);
}

/* Makes the sample that was just coded the event's latest. */
static inline void model_end_sample(struct model *model, struct model_event *event)
{
    uint64_t *const spare = event->latest;
    event->latest = event->current;
    event->current = spare;
    model->previous = event;
}

static inline uint8_t cache_place(uint64_t value)
{
    return (uint8_t)(value * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

/* For a value that is not MODE_SAME. */
static inline void cell_change(struct cell *cell, uint64_t *cache, uint64_t value)
{
    *cell = (struct cell){value, cell->value};
    cache[cache_place(value)] = value;
}

/* What a sample's time is counted from, in nanoseconds. */
static inline uint64_t model_time_base(const struct model_event *event, const struct model_cpu *cpu,
                                       uint64_t period)
{
    return event->follows_period ? MAX(cpu->reference_time + period, cpu->time) : cpu->time;
}

/* How late a clock fires does not depend on what was sampled, so its tokens share one pace. */
static inline struct pace *model_pace(struct model_event *event, struct token *token)
{
    return event->follows_period ? &event->pace : &token->pace;
}

static inline unsigned pace_order(const struct pace *pace)
{
    return MIN(pace->error_bits / 16, 62);
}

/* The distance creeps towards the median, so that one long pause does not throw it off. */
static inline void pace_learn(struct pace *pace, uint64_t error)
{
    const uint64_t step = MIN((UINT64_C(1) << pace_order(pace)) / 8 + 1, error / 2);
    pace->distance += error & 1 ? 0 - step : step;
    pace->error_bits = (pace->error_bits * 15 + bit_length(error) * 16 + 8) / 16;
}
