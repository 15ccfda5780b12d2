/* Sums of a counter's readings, and how their values are shown. A zeroed sum is empty. */
#pragma once

#include "lib/base/quantity.h"
#include "lib/format/event.h"
#include "lib/format/note.h"

struct count {
    uint64_t value; /* as counted */
    uint64_t enabled;
    uint64_t running;
    uint64_t unseen; /* of `enabled`: in readings during which the counter never ran */
    bool is_level;   /* it is a gauge's, and `value` is its highest level */
    double missed;   /* estimated, for the other readings' time off the hardware */
};

void count_add_reading(struct count *count, const struct reading_note *reading);
void count_add_level(struct count *count, uint64_t level);
void count_add(struct count *count, const struct count *more);

static inline bool count_is_scaled(const struct count *count)
{
    return count->running < count->enabled;
}

/* The value, scaled up for the time that its counter was multiplexed out. NAN if it never ran. */
double count_estimate(const struct count *count);

/* The time that readings cover, given in order, each instant once however many CPUs were read. */
struct covered_time {
    uint64_t total;
    uint64_t until;
};

void covered_time_add(struct covered_time *time, const struct reading_note *reading);

/* The estimate in the event's unit, if its PMU gives one. */
double count_in_unit(const struct count *count, const struct event_description *event);

/* "1,234", "5.321 Joules" or "not counted". */
struct quantity count_text(const struct count *count, const struct event_description *event);
/* "scaled: counted 49.8% of the time", or "". */
struct count_remark {
    char text[48];
};
struct count_remark count_remark(const struct count *count);
/* A formula's value to four digits or so; "-" for none. */
struct quantity formula_value_text(double value);
