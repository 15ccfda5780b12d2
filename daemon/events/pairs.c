#include "daemon/events/pairs.h"

#include <string.h>

/* Families whose names do not show that they belong together. */
static const struct {
    const char *system;
    const char *names;
    bool pairs_with_itself;
} families[] = {
    {"sched", "sched_switch sched_waking sched_wakeup sched_wakeup_new", true},
    {"power", "cpu_idle", true},
    {"kmem", "kmalloc kmalloc_node kfree", false},
    {"nvme", "nvme_setup_cmd nvme_complete_rq", false},
    {"workqueue", "workqueue_queue_work workqueue_execute_start workqueue_execute_end", false},
};

/* Two names of one system are a pair if they differ only by these words. */
static const char phase_words[] =
    "enter entry exit begin end start started stop done finish finished return ret result "
    "queue insert issue submit requeue complete completed written raise cancel "
    "acquire acquired contended release released alloc free enable disable";

static bool has_word(const char *list, const char *word, size_t length)
{
    for (size_t size; (size = strcspn(list, " ")); list += size + (list[size] == ' '))
        if (size == length && memcmp(list, word, length) == 0)
            return true;
    return false;
}

/* Moves `*name` to its next word that names no phase, and returns that word's length, or 0. */
static size_t find_subject_word(const char **name)
{
    for (;;) {
        *name += strspn(*name, "_");
        const size_t length = strcspn(*name, "_");
        if (!has_word(phase_words, *name, length))
            return length;
        *name += length;
    }
}

static bool have_same_subject(const char *left, const char *right)
{
    for (size_t length;; left += length, right += length) {
        length = find_subject_word(&left);
        if (find_subject_word(&right) != length || memcmp(left, right, length) != 0)
            return false;
        if (length == 0)
            return true;
    }
}

bool events_are_paired(const struct event_spec *left, const struct event_spec *right)
{
    if (!left->tracepoint_system || !right->tracepoint_system ||
        strcmp(left->tracepoint_system, right->tracepoint_system) != 0)
        return false;
    const char *one = left->tracepoint_name, *other = right->tracepoint_name;
    const bool is_same = strcmp(one, other) == 0;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (strcmp(families[i].system, left->tracepoint_system) == 0 &&
            has_word(families[i].names, one, strlen(one)) &&
            has_word(families[i].names, other, strlen(other)))
            return !is_same || families[i].pairs_with_itself;
    return !is_same && have_same_subject(one, other);
}
