#include "daemon/context/cgroups.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>

#include "daemon/context/cgroup_tree.h"
#include "daemon/context/parse.h"
#include "daemon/kernel/host.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"

#define MAX_TEXT 8192
#define KEYS_OF_FILE 4
#define MAX_OPEN_FILES 4096 /* each holds a page of the kernel's */
#define SHARE_OF_DESCRIPTORS 8
#define FEWEST_READS 24 /* in a pass, whatever the budget */
#define READS_BETWEEN_CLOCKS 16
#define LIMITS_LAST (10 * SECOND)
#define NO_LIMIT (UINT64_C(1) << 62) /* cgroup v1 has a huge number for none */
#define TROUBLE_SHARE 20             /* of the time: more pressure than this is trouble */
/* A stall may begin just before a visit, and show only at the next. */
#define VISITS_AFTER_RUNNING 2

enum role {
    ROLE_GATE,    /* it changes whenever the cgroup runs */
    ROLE_LEVEL,   /* it is read whenever the cgroup has run */
    ROLE_LIMIT,   /* likewise, but seldom */
    ROLE_FOLLOWS, /* it can rise only if one of the host's counters `follows` does */
};

#define PAGING                                                                                     \
    (COUNTER_BIT(CONTEXT_MEMORY_MAJOR_FAULTS) | COUNTER_BIT(CONTEXT_MEMORY_RECLAIMED) |            \
     COUNTER_BIT(CONTEXT_MEMORY_OOM_KILLS))
#define THROTTLING                                                                                 \
    (COUNTER_BIT(CONTEXT_CPU_THROTTLED) | COUNTER_BIT(CONTEXT_CPU_PERIODS) |                       \
     COUNTER_BIT(CONTEXT_CPU_THROTTLED_PERIODS))
#define LIMIT_EVENTS                                                                               \
    (COUNTER_BIT(CONTEXT_MEMORY_HIGH_EVENTS) | COUNTER_BIT(CONTEXT_MEMORY_LIMIT_EVENTS))
#define PRESSURE_FILE(name, some, full)                                                            \
    {                                                                                              \
        name, CONTROLLERS_V2, ROLE_FOLLOWS, COUNTER_BIT(some),                                     \
        {                                                                                          \
            {"some", some, IN_MICROSECONDS},                                                       \
            {                                                                                      \
                "full", full, IN_MICROSECONDS                                                      \
            }                                                                                      \
        }                                                                                          \
    }

static const struct file_kind {
    const char *name;
    enum controller controller;
    enum role role;
    counter_mask follows;
    struct file_key keys[KEYS_OF_FILE + 1];
} kinds[] = {
    {"cpu.stat", CONTROLLERS_V2, ROLE_GATE,
     .keys = {{"usage_usec", CONTEXT_CPU_USED, IN_MICROSECONDS},
              {"throttled_usec", CONTEXT_CPU_THROTTLED, IN_MICROSECONDS},
              {"nr_periods", CONTEXT_CPU_PERIODS, IN_OWN_UNIT},
              {"nr_throttled", CONTEXT_CPU_THROTTLED_PERIODS, IN_OWN_UNIT}}},
    PRESSURE_FILE("cpu.pressure", CONTEXT_PRESSURE_CPU, CONTEXT_PRESSURE_CPU_FULL),
    PRESSURE_FILE("memory.pressure", CONTEXT_PRESSURE_MEMORY, CONTEXT_PRESSURE_MEMORY_FULL),
    PRESSURE_FILE("io.pressure", CONTEXT_PRESSURE_IO, CONTEXT_PRESSURE_IO_FULL),
    {"memory.current", CONTROLLERS_V2, ROLE_LEVEL,
     .keys = {{"", CONTEXT_MEMORY_USED, IN_OWN_UNIT}}},
    {"memory.max", CONTROLLERS_V2, ROLE_LIMIT, .keys = {{"", CONTEXT_MEMORY_LIMIT, IN_OWN_UNIT}}},
    {"memory.events.local", CONTROLLERS_V2, ROLE_FOLLOWS,
     PAGING | COUNTER_BIT(CONTEXT_PRESSURE_MEMORY),
     .keys = {{"high", CONTEXT_MEMORY_HIGH_EVENTS, IN_OWN_UNIT},
              {"max", CONTEXT_MEMORY_LIMIT_EVENTS, IN_OWN_UNIT},
              {"oom_kill", CONTEXT_MEMORY_OOM_KILLS, IN_OWN_UNIT}}},
    {"memory.stat", CONTROLLERS_V2, ROLE_FOLLOWS, PAGING,
     .keys = {{"pgmajfault", CONTEXT_MEMORY_MAJOR_FAULTS, IN_OWN_UNIT},
              {"pgsteal", CONTEXT_MEMORY_RECLAIMED, IN_PAGES}}},

    {"cpu.stat", CONTROLLER_CPU_V1, ROLE_GATE,
     .keys = {{"throttled_time", CONTEXT_CPU_THROTTLED, IN_OWN_UNIT},
              {"nr_periods", CONTEXT_CPU_PERIODS, IN_OWN_UNIT},
              {"nr_throttled", CONTEXT_CPU_THROTTLED_PERIODS, IN_OWN_UNIT}}},
    {"cpuacct.usage", CONTROLLER_CPUACCT_V1, ROLE_GATE,
     .keys = {{"", CONTEXT_CPU_USED, IN_OWN_UNIT}}},
    {"memory.usage_in_bytes", CONTROLLER_MEMORY_V1, ROLE_GATE,
     .keys = {{"", CONTEXT_MEMORY_USED, IN_OWN_UNIT}}},
    {"memory.limit_in_bytes", CONTROLLER_MEMORY_V1, ROLE_LIMIT,
     .keys = {{"", CONTEXT_MEMORY_LIMIT, IN_OWN_UNIT}}},
    {"memory.failcnt", CONTROLLER_MEMORY_V1, ROLE_LEVEL,
     .keys = {{"", CONTEXT_MEMORY_LIMIT_EVENTS, IN_OWN_UNIT}}},
    {"memory.oom_control", CONTROLLER_MEMORY_V1, ROLE_FOLLOWS,
     COUNTER_BIT(CONTEXT_MEMORY_OOM_KILLS),
     .keys = {{"oom_kill", CONTEXT_MEMORY_OOM_KILLS, IN_OWN_UNIT}}},
    {"memory.stat", CONTROLLER_MEMORY_V1, ROLE_FOLLOWS, COUNTER_BIT(CONTEXT_MEMORY_MAJOR_FAULTS),
     .keys = {{"total_pgmajfault", CONTEXT_MEMORY_MAJOR_FAULTS, IN_OWN_UNIT}}},
};

struct file {
    const struct file_kind *kind;
    int descriptor;  /* or -1 */
    bool is_missing; /* until its controller is enabled */
    bool shows_trouble;
    uint64_t known_at; /* when `last` was last known to hold; 0 if it never was */
    uint64_t last[KEYS_OF_FILE];
};

struct cgroup {
    const char *directory;
    const char *path;
    size_t index; /* of its entry */
    unsigned visits_left;
    uint64_t visited_at;
    size_t file_count;
    struct file files[]; /* gates first */
};

/* What the passes choose by. It is kept apart, so that skipping a cgroup costs next to nothing. */
struct entry {
    struct cgroup *cgroup;
    bool has_changed;
    bool has_trouble;
    bool has_quota;
};

enum pass {
    PASS_TROUBLE,
    PASS_QUOTAS,
    PASS_ALL,
    PASS_COUNT,
};

/* How much of the budget may be gone when each pass ends, in percent. */
static const uint64_t pass_ends[PASS_COUNT] = {40, 85, 100};

struct cgroup_counters {
    struct cgroup_tree *tree;
    ARRAY(struct entry) entries;
    size_t next[PASS_COUNT];
    uint64_t rose_at[CONTEXT_COUNTER_COUNT]; /* on the host */
    uint64_t updated_at;                     /* the tree */
    size_t spare_descriptors;

    /* Of the present round. */
    struct context_round *round;
    uint64_t sums[CONTEXT_COUNTER_COUNT];
    size_t reads;
};

static bool has_word(const char *directory, const char *file, const char *word)
{
    char path[PATH_MAX], line[256];
    snprintf(path, sizeof path, "%s/%s", directory, file);
    if (io_read_line(path, line, sizeof line) < 0)
        return false;
    for (char *rest = line, *next; (next = strsep(&rest, " "));)
        if (strcmp(next, word) == 0)
            return true;
    return false;
}

counter_mask cgroup_counters_available(void)
{
    CLEANUP(hierarchies_release) hierarchy_list hierarchies = {0};
    (void)hierarchies_find(&hierarchies); /* without them, there are no such counters */
    counter_mask available = 0;
    ARRAY_FOR_EACH(hierarchy, &hierarchies) {
        const bool is_v2 = hierarchy->controllers & CONTROLLERS_V2;
        const char *root = hierarchy->mount_point;
        if (is_v2 ? has_word(root, "cgroup.controllers", "cpu")
                  : hierarchy->controllers & CONTROLLER_CPU_V1)
            available |= THROTTLING;
        if (hierarchy->controllers & CONTROLLER_MEMORY_V1)
            available |= COUNTER_BIT(CONTEXT_MEMORY_LIMIT_EVENTS);
        if (is_v2 && has_word(root, "cgroup.controllers", "memory"))
            available |= LIMIT_EVENTS;
        if (is_v2 && access("/proc/pressure/cpu", R_OK) == 0)
            available |= COUNTER_BIT(CONTEXT_PRESSURE_CPU_FULL);
    }
    return available;
}

static void close_file(struct cgroup_counters *cgroups, struct file *file)
{
    cgroups->spare_descriptors += file->descriptor >= 0;
    close_descriptor(&file->descriptor);
}

/* Opening costs several reads. But of the files that are no gates, most are wanted only once. */
static int read_text(struct cgroup_counters *cgroups, const struct cgroup *cgroup,
                     struct file *file, char text[MAX_TEXT])
{
    CLEANUP(close_descriptor) int opened = -1;
    cgroups->reads++;
    if (file->descriptor < 0) {
        char path[PATH_MAX + NAME_MAX];
        snprintf(path, sizeof path, "%s/%s", cgroup->directory, file->kind->name);
        if ((opened = open(path, O_RDONLY | O_CLOEXEC)) < 0)
            return -errno;
    }
    const ssize_t size = pread(MAX(file->descriptor, opened), text, MAX_TEXT - 1, 0);
    if (size < 0) {
        const int result = -errno;
        close_file(cgroups, file);
        return result;
    }
    text[size] = '\0';
    const bool is_wanted_again = cgroup->visited_at || file->kind->role == ROLE_GATE;
    if (opened >= 0 && is_wanted_again && cgroups->spare_descriptors > 0) {
        cgroups->spare_descriptors--;
        file->descriptor = take_descriptor(&opened);
    }
    return 0;
}

static bool is_trouble(enum context_counter counter, uint64_t rise, uint64_t length)
{
    if (counter >= CONTEXT_PRESSURE_CPU && counter <= CONTEXT_PRESSURE_IO_FULL)
        return rise > length / TROUBLE_SHARE;
    return rise > 0 && (counter == CONTEXT_CPU_THROTTLED || COUNTER_BIT(counter) & LIMIT_EVENTS);
}

static void take_value(struct cgroup_counters *cgroups, struct cgroup *cgroup, struct file *file,
                       size_t key, uint64_t value)
{
    struct context_round *round = cgroups->round;
    const enum context_counter counter = file->kind->keys[key].counter;
    const bool has_moved = value != file->last[key];
    if (has_moved && file->kind->role == ROLE_GATE)
        cgroup->visits_left = VISITS_AFTER_RUNNING;
    if (context_definitions[counter].is_gauge) {
        if (value < NO_LIMIT && cgroup->visits_left > 0)
            context_round_add(round, counter, cgroup->path, round->from, value);
        return;
    }
    const uint64_t rise = count_rise(file->last[key], value);
    context_round_add(round, counter, cgroup->path, file->known_at, rise);
    cgroups->sums[counter] += rise;
    file->shows_trouble |= is_trouble(counter, rise, round->until - file->known_at);
}

static void read_file(struct cgroup_counters *cgroups, struct cgroup *cgroup, struct file *file)
{
    const uint64_t now = cgroups->round->until;
    char text[MAX_TEXT];
    if (file->known_at == now)
        return;
    const int result = read_text(cgroups, cgroup, file, text);
    file->shows_trouble = false;
    file->is_missing = result == -ENOENT || result == -ENODEV || result == -EOPNOTSUPP;
    if (file->is_missing)
        file->known_at = now;
    if (result < 0)
        return;
    uint64_t values[MAX_FILE_KEYS];
    const unsigned found = parse_keys(text, file->kind->keys, values);
    for (size_t key = 0; file->kind->keys[key].word; key++) {
        if (file->known_at && found & 1U << key)
            take_value(cgroups, cgroup, file, key, values[key]);
        if (file->kind->keys[key].counter == CONTEXT_CPU_PERIODS && values[key] > 0)
            cgroups->entries.items[cgroup->index].has_quota = true;
        file->last[key] = values[key];
    }
    file->known_at = now;
}

static bool may_have_changed(const struct cgroup_counters *cgroups, const struct cgroup *cgroup,
                             const struct file *file)
{
    const struct file_kind *kind = file->kind;
    if (file->shows_trouble || file->known_at == 0)
        return true;
    if (kind->role == ROLE_GATE)
        return !file->is_missing;
    if (cgroup->visits_left == 0)
        return false;
    if (file->is_missing || kind->role == ROLE_LIMIT)
        return cgroups->round->until / LIMITS_LAST != cgroup->visited_at / LIMITS_LAST ||
               (cgroups->round->is_for_cut && !file->is_missing);
    for (counter_mask left = kind->follows; left; left &= left - 1)
        if (cgroups->rose_at[__builtin_ctz(left)] > file->known_at)
            return true;
    return kind->role == ROLE_LEVEL;
}

/* Its memory can stand still at its limit while it thrashes, so that gate alone proves nothing. */
static bool may_thrash_unseen(const struct cgroup_counters *cgroups, const struct cgroup *cgroup)
{
    return cgroup->files[0].kind->controller == CONTROLLER_MEMORY_V1 &&
           (cgroups->rose_at[CONTEXT_MEMORY_MAJOR_FAULTS] > cgroup->visited_at ||
            cgroups->rose_at[CONTEXT_MEMORY_OOM_KILLS] > cgroup->visited_at);
}

static void visit_whole(struct cgroup_counters *cgroups, struct cgroup *cgroup, bool has_changed)
{
    const uint64_t now = cgroups->round->until;
    if (cgroup->visited_at == now)
        return;
    if (has_changed || may_thrash_unseen(cgroups, cgroup))
        cgroup->visits_left = MAX(cgroup->visits_left, 1U);
    for (struct file *file = cgroup->files; file < cgroup->files + cgroup->file_count; file++) {
        if (has_changed || may_have_changed(cgroups, cgroup, file))
            read_file(cgroups, cgroup, file);
        else
            file->known_at = now;
    }
    cgroup->visits_left -= cgroup->visits_left > 0;
    cgroup->visited_at = now;
}

static void visit(struct cgroup_counters *cgroups, struct entry *entry, enum pass pass)
{
    struct cgroup *cgroup = entry->cgroup;
    struct file *const end = cgroup->files + cgroup->file_count;
    if (pass == PASS_ALL || entry->has_changed)
        visit_whole(cgroups, cgroup, entry->has_changed);
    else if (pass == PASS_QUOTAS)
        read_file(cgroups, cgroup, &cgroup->files[0]);
    entry->has_changed = entry->has_trouble = false;
    for (struct file *file = cgroup->files; file < end; file++) {
        if (pass == PASS_TROUBLE && file->shows_trouble)
            read_file(cgroups, cgroup, file);
        entry->has_trouble |= file->shows_trouble;
    }
}

/* `deadline` is in the thread's CPU time. */
static void make_pass(struct cgroup_counters *cgroups, enum pass pass, uint64_t deadline)
{
    size_t *next = &cgroups->next[pass];
    size_t look_at_clock = cgroups->reads + FEWEST_READS;
    for (size_t left = cgroups->entries.count; left > 0; left--, ++*next) {
        if (*next >= cgroups->entries.count)
            *next = 0;
        struct entry *entry = &cgroups->entries.items[*next];
        if (pass == PASS_TROUBLE ? !entry->has_changed && !entry->has_trouble
                                 : pass == PASS_QUOTAS && !entry->has_quota)
            continue;
        if (cgroups->reads >= look_at_clock) {
            if (deadline != TIME_NEVER && clock_read(CLOCK_THREAD_CPUTIME_ID) >= deadline)
                return;
            look_at_clock = cgroups->reads + READS_BETWEEN_CLOCKS;
        }
        visit(cgroups, entry, pass);
    }
}

/* The host's own files say all that the true root's would. A namespace's root is another matter. */
static bool is_true_root(const char *directory, const char *path, unsigned controllers)
{
    if (strcmp(path, "/") != 0)
        return false;
    const bool is_v2 = controllers & CONTROLLERS_V2;
    char file[PATH_MAX + NAME_MAX];
    snprintf(file, sizeof file, "%s/%s", directory, is_v2 ? "cgroup.type" : "release_agent");
    return (access(file, F_OK) == 0) != is_v2;
}

static void *add_cgroup(void *context, const char *directory, const char *path,
                        unsigned controllers, bool is_new)
{
    struct cgroup_counters *cgroups = context;
    if (is_true_root(directory, path, controllers))
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        count += (kinds[i].controller & controllers) != 0;
    struct cgroup *cgroup = malloc(sizeof *cgroup + count * sizeof *cgroup->files);
    if (!cgroup || !ARRAY_PUSH(&cgroups->entries, (struct entry){cgroup, .has_changed = true})) {
        free(cgroup);
        cgroups->round->is_partial = true;
        return NULL;
    }
    *cgroup = (struct cgroup){directory, path, .index = cgroups->entries.count - 1};
    for (const struct file_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (kind->controller & controllers)
            cgroup->files[cgroup->file_count++] =
                (struct file){kind, -1, .known_at = is_new ? cgroups->updated_at : 0};
    return cgroup;
}

static void change_cgroup(void *context, void *changed)
{
    const struct cgroup_counters *cgroups = context;
    const struct cgroup *cgroup = changed;
    cgroups->entries.items[cgroup->index].has_changed = true;
}

static void remove_cgroup(void *context, void *removed)
{
    struct cgroup_counters *cgroups = context;
    struct cgroup *cgroup = removed;
    for (size_t i = 0; i < cgroup->file_count; i++)
        close_file(cgroups, &cgroup->files[i]);
    struct entry *entry = &cgroups->entries.items[cgroup->index];
    *entry = cgroups->entries.items[--cgroups->entries.count];
    entry->cgroup->index = cgroup->index;
    free(cgroup);
}

struct cgroup_counters *cgroup_counters_new(void)
{
    struct cgroup_counters *cgroups = calloc(1, sizeof *cgroups);
    if (!cgroups)
        return NULL;
    cgroups->spare_descriptors =
        (size_t)MIN(host_limit(RLIMIT_NOFILE) / SHARE_OF_DESCRIPTORS, MAX_OPEN_FILES);
    cgroups->tree = cgroup_tree_new(
        (struct cgroup_listener){add_cgroup, change_cgroup, remove_cgroup, cgroups});
    if (!cgroups->tree)
        free(TAKE_POINTER(cgroups));
    return cgroups;
}

void cgroup_counters_free(struct cgroup_counters *cgroups)
{
    if (!cgroups)
        return;
    cgroup_tree_free(cgroups->tree);
    ARRAY_FREE(&cgroups->entries);
    free(cgroups);
}

void cgroup_counters_see_host(struct cgroup_counters *cgroups, const struct context_round *round)
{
    ARRAY_FOR_EACH(reading, &round->readings)
        if (reading->subject == OF_HOST)
            cgroups->rose_at[reading->counter] = round->until;
}

bool cgroup_counters_have_trouble(const struct cgroup_counters *cgroups)
{
    ARRAY_FOR_EACH(entry, &cgroups->entries)
        if (entry->has_trouble)
            return true;
    return false;
}

void cgroup_counters_read(struct cgroup_counters *cgroups, struct context_round *round,
                          uint64_t budget)
{
    const uint64_t began = clock_read(CLOCK_THREAD_CPUTIME_ID);
    cgroups->round = round;
    memset(cgroups->sums, 0, sizeof cgroups->sums);
    cgroup_tree_update(cgroups->tree, round->until);
    for (enum pass pass = 0; pass < PASS_COUNT; pass++)
        make_pass(cgroups, pass,
                  budget == TIME_NEVER ? TIME_NEVER : began + budget / 100 * pass_ends[pass]);
    for (enum context_counter counter = 0; counter < CONTEXT_COUNTER_COUNT; counter++)
        if (COUNTER_BIT(counter) & (THROTTLING | LIMIT_EVENTS))
            context_round_add(round, counter, NULL, cgroups->updated_at, cgroups->sums[counter]);
    cgroups->updated_at = round->until;
    cgroups->round = NULL;
}
