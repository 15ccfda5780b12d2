/* Chooses the sets of formulas that apply, and binds each to the events of each stream. */
#pragma once

#include "client/read/reader.h"
#include "lib/base/dictionary.h"
#include "lib/formula/formula.h"

enum measure {
    MEASURE_READ = 1 << 0,    /* counters that were read at intervals */
    MEASURE_SAMPLED = 1 << 1, /* the periods of samples, and the counts of `:S` */
};

struct set_binding {
    uint32_t set; /* in the plan */
    const struct event *events[FORMULA_MAX_EVENTS];
    unsigned measures; /* enum measure, of those events */
};

struct stream_plan {
    uint8_t *measures; /* for each of the stream's events; 0 if it is not to be used */
    ARRAY(struct set_binding) bindings;
};

/* A formula that is printed. */
struct shown_formula {
    uint32_t set;
    uint32_t index;          /* in the set */
    const char *label;       /* NAME, or SET.NAME if that is not enough */
    const char *description; /* or NULL */
};

/* Zeroed at first. */
struct formula_plan {
    formula_set_list sets;
    ARRAY(struct shown_formula) formulas; /* set by set */
    ARRAY(struct stream_plan) origins;    /* by their index */
    struct formula_library library;
    struct dictionary labels;
};

struct plan_request {
    const struct word_list *choices; /* -f; each must apply to some stream. May be NULL */
    bool takes_recorded;             /* without choices, each stream has the sets that it carries */
    unsigned measures;               /* enum measure */
    bool takes_context; /* its counters count as MEASURE_READ, whatever `measures` says */
    bool is_quiet;      /* no warnings */
};

/* Release the plan whatever the result. */
int formula_plan_build(struct formula_plan *plan, const struct reader *reader,
                       const struct plan_request *request, struct error *error);
void formula_plan_release(struct formula_plan *plan);

/* What one sample adds to one event. */
struct amount {
    const struct event *event;
    uint64_t value;
};

#define SAMPLE_MAX_AMOUNTS (EVENT_MAX_COUNTS + 1)

/* Its period, and the counts of its group. Returns how many there are. */
size_t sample_amounts(const struct sample *sample, struct amount *amounts);
