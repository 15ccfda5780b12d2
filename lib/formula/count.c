#include "lib/formula/count.h"

#include <math.h>
#include <stdio.h>

#include "lib/base/array.h"
#include "lib/base/clock.h"
#include "lib/format/context.h"

#define LARGEST_PLAIN 1e18
#define SMALLEST_PLAIN 1e-4

void count_add_reading(struct count *count, const struct reading_note *reading)
{
    const uint64_t away = time_subtract(reading->enabled, reading->running);
    count->value += reading->value;
    count->enabled += reading->running + away;
    count->running += reading->running;
    if (reading->running == 0)
        count->unseen += away;
    else
        count->missed += (double)reading->value * (double)away / (double)reading->running;
}

void count_add_level(struct count *count, uint64_t level)
{
    count->is_level = true;
    count->value = MAX(count->value, level);
}

void count_add(struct count *count, const struct count *more)
{
    if (more->is_level) {
        count_add_level(count, more->value);
        return;
    }
    count->value += more->value;
    count->enabled += more->enabled;
    count->running += more->running;
    count->unseen += more->unseen;
    count->missed += more->missed;
}

double count_estimate(const struct count *count)
{
    const double seen = (double)count->value + count->missed;
    if (count->unseen == 0)
        return seen;
    if (count->unseen >= count->enabled)
        return NAN;
    return seen * (double)count->enabled / (double)(count->enabled - count->unseen);
}

void covered_time_add(struct covered_time *time, const struct reading_note *reading)
{
    time->total += time_subtract(reading->until, MAX(reading->from, time->until));
    time->until = MAX(time->until, reading->until);
}

double count_in_unit(const struct count *count, const struct event_description *event)
{
    const double scale = event->scale ? strtod(event->scale, NULL) : 1;
    return count_estimate(count) * (isnormal(scale) ? scale : 1);
}

struct quantity count_text(const struct count *count, const struct event_description *event)
{
    const enum context_counter counter = context_counter_of(event);
    if (counter != CONTEXT_NONE && context_definitions[counter].unit == CONTEXT_IN_BYTES)
        return quantity_size(count->value);
    if (counter != CONTEXT_NONE && context_definitions[counter].unit == CONTEXT_IN_NANOSECONDS) {
        struct quantity shown;
        snprintf(shown.text, sizeof shown.text, "%.3f s", (double)count->value / (double)SECOND);
        return shown;
    }
    if ((event->scale || event->unit) && !isnan(count_estimate(count))) {
        struct quantity shown = formula_value_text(count_in_unit(count, event));
        const size_t length = strlen(shown.text);
        if (event->unit)
            snprintf(shown.text + length, sizeof shown.text - length, " %s", event->unit);
        return shown;
    }
    if (event_is_clock(event) && !isnan(count_estimate(count))) {
        struct quantity shown;
        snprintf(shown.text, sizeof shown.text, "%.3f s", count_estimate(count) / (double)SECOND);
        return shown;
    }
    if (!count_is_scaled(count))
        return quantity_count(count->value);
    const double estimate = count_estimate(count);
    return isnan(estimate) ? (struct quantity){"not counted"} : formula_value_text(round(estimate));
}

struct count_remark count_remark(const struct count *count)
{
    struct count_remark remark = {""};
    if (count_is_scaled(count))
        snprintf(remark.text, sizeof remark.text, "scaled: counted %.1f%% of the time",
                 floor(1000 * (double)count->running / (double)count->enabled) / 10);
    return remark;
}

struct quantity formula_value_text(double value)
{
    struct quantity shown = {"-"};
    const double size = fabs(value);
    if (isnan(value))
        return shown;
    if (size >= LARGEST_PLAIN || (size < SMALLEST_PLAIN && size > 0))
        snprintf(shown.text, sizeof shown.text, "%.3e", value);
    else if (size >= 1000 || size == floor(size))
        snprintf(shown.text, sizeof shown.text, "%s%.30s", value < 0 ? "-" : "",
                 quantity_count((uint64_t)round(size)).text);
    else
        snprintf(shown.text, sizeof shown.text, "%.*f", 3 - (int)floor(log10(size)), value);
    return shown;
}
