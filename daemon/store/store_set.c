#include "daemon/store/store_set.h"

#include <errno.h>
#include <sys/statvfs.h>

#include "daemon/directory.h"
#include "daemon/log.h"
#include "daemon/store/retention.h"
#include "lib/base/clock.h"
#include "lib/base/lock.h"
#include "lib/base/quantity.h"
#include "lib/base/queue.h"

#define SPACE_CHECK_INTERVAL (5 * SECOND)

struct store_set {
    struct root root;
    struct host_notes *host;
    struct writer *writer;

    pthread_mutex_t lock; /* taken before the writer's lock, and that before a store's */
    store_list stores;    /* the main thread adds; only the writer's thread takes out */
    uint64_t keep_free;   /* as configured */
    struct store_set_status status;

    /* Only the writer's thread uses these. */
    store_list in_upkeep; /* a copy of `stores`, so that no lock is held during I/O */
    uint64_t next_space_check;
    struct shortage shortage;
    bool has_warned[2]; /* of this shortage, by whether deleting could end it */
    bool has_untold_loss;
};

DEFINE_CLEANUP(struct store_set *, store_set_free)

static void measure_shortage(struct store_set *set)
{
    struct shortage *shortage = &set->shortage;
    struct statvfs space;
    shortage->bytes = 0;
    if (statvfs(set->root.path, &space) < 0 || space.f_blocks == 0)
        return;
    LOCK_SCOPE(&set->lock);
    set->status.free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    set->status.keep_free = shortage->keep_free =
        set->keep_free != KEEP_FREE_AUTOMATIC
            ? set->keep_free
            : MIN(GIB, (uint64_t)space.f_blocks * space.f_frsize / 20);
    const uint64_t soon_free = set->status.free_bytes + set->root.lingering_bytes;
    shortage->bytes = shortage->keep_free - MIN(shortage->keep_free, soon_free);
}

static void keep_space_free(struct store_set *set, uint64_t now)
{
    measure_shortage(set);
    if (set->shortage.bytes == 0) {
        set->shortage.size_limit = 0;
        set->has_warned[false] = set->has_warned[true] = false;
        return;
    }
    const bool can_end = retention_free_space(&set->in_upkeep, &set->shortage, now);
    if (!set->has_warned[can_end])
        log_warning("%s has less free space than keep-free%s", set->root.path,
                    can_end ? ": deleting the oldest recordings"
                            : ", and deleting recordings cannot restore it: free some space");
    set->has_warned[can_end] = true;
}

/* Frees the closed stores that have nothing more to give, and lists the others. */
static void list_for_upkeep(struct store_set *set)
{
    LOCK_SCOPE(&set->lock);
    size_t kept = set->in_upkeep.count = 0;
    ARRAY_FOR_EACH(store, &set->stores) {
        const bool is_spent =
            store_contents(*store)->files.count == 0 || store_settings(*store).is_temporary;
        if (is_spent && store_is_closed(*store) && writer_count_inputs(set->writer, *store) == 0) {
            set->has_untold_loss |= store_has_lost_samples(*store);
            store_free(*store);
        } else {
            (void)ARRAY_PUSH(&set->in_upkeep, *store);
            set->stores.items[kept++] = *store;
        }
    }
    set->stores.count = kept;
}

static uint64_t do_upkeep(void *context, uint64_t now, bool has_finished_file)
{
    struct store_set *set = context;
    list_for_upkeep(set);
    /* A busy writer checks each second, and an idle one is woken for it less often. */
    if (has_finished_file || now >= set->next_space_check) {
        set->next_space_check = now + SECOND;
        keep_space_free(set, now);
    }
    uint64_t deadline = set->next_space_check + SPACE_CHECK_INTERVAL;
    ARRAY_FOR_EACH(store, &set->in_upkeep) {
        const uint64_t next_expiry = retention_apply_quotas(*store, now);
        const uint64_t next_check = store_check_files(*store, now);
        deadline = MIN(deadline, MIN(next_expiry, next_check));
    }
    return deadline;
}

int store_set_configure(struct store_set *set, const struct config *config, struct error *error)
{
    const int result = host_notes_configure(set->host, config, error);
    if (result < 0)
        return result;
    set->root.group = config->group.id;
    LOCK_SCOPE(&set->lock);
    set->keep_free = config->keep_free;
    set->status.pin_quota = config->pin_size;
    if (set->writer)
        queue_wake(writer_queue(set->writer));
    return 0;
}

/*
 * Every folder gets a store, which stays closed unless a recorder opens it. A folder without a
 * recorder cannot grow, so it needs no keep-size.
 */
static int adopt_folders(struct store_set *set, const struct config *config, struct error *error)
{
    CLEANUP(text_list_release) text_list names = {0};
    const int listed = directory_list(set->root.path, "*", &names);
    if (listed < 0)
        return error_set_errno(error, listed, "cannot list %s", set->root.path);
    ARRAY_FOR_EACH(name, &names) {
        if (text_equal(*name, PIN_DIRECTORY) || strlen(*name) > CONFIG_MAX_NAME)
            continue;
        struct store_config settings = {.keep_size = CONFIG_UNLIMITED};
        ARRAY_FOR_EACH(recorder, &config->recorders)
            if (text_equal((*recorder)->name, *name))
                settings = (*recorder)->store;
        struct store *store = NULL;
        const int result = store_set_open(set, *name, &settings, &store, error);
        store_close(store);
        /* Plain files and lost+found are not ours. A recorder of such a name fails later. */
        if (result < 0 && result != -ENOTDIR && result != -EACCES && result != -ELOOP)
            return result;
    }
    return 0;
}

int store_set_new(const struct config *config, struct store_set **made, struct error *error)
{
    CLEANUP(store_set_free_pointer) struct store_set *set = calloc(1, sizeof *set);
    if (!set)
        return error_no_memory(error);
    pthread_mutex_init(&set->lock, NULL);
    int result = root_open(&set->root, config->directory, config->group.id, error);
    if (result == 0 && !(set->host = host_notes_new()))
        result = error_no_memory(error);
    if (result != 0 || (result = store_set_configure(set, config, error)) < 0)
        return result;
    if (config->sets_runs_aside)
        root_set_aside(&set->root);
    measure_shortage(set);
    result = writer_new(&set->root, set->host, do_upkeep, set, &set->writer, error);
    if (result == 0)
        result = adopt_folders(set, config, error);
    if (result == 0)
        *made = TAKE_POINTER(set);
    return result;
}

int store_set_finish(struct store_set *set)
{
    writer_finish(set->writer);
    ARRAY_FOR_EACH(store, &set->stores)
        set->has_untold_loss |= store_has_lost_samples(*store);
    return set->has_untold_loss ? -EIO : 0;
}

void store_set_free(struct store_set *set)
{
    if (!set)
        return;
    writer_free(set->writer);
    ARRAY_FOR_EACH(store, &set->stores)
        store_free(*store);
    ARRAY_FREE(&set->stores);
    ARRAY_FREE(&set->in_upkeep);
    host_notes_free(set->host);
    root_close(&set->root);
    free(set);
}

/* With `config`, it also opens the store again, before the writer can free it for being closed. */
static struct store *find_store(struct store_set *set, const char *name,
                                const struct store_config *config)
{
    LOCK_SCOPE(&set->lock);
    ARRAY_FOR_EACH(store, &set->stores) {
        if (!text_equal(store_contents(*store)->name, name))
            continue;
        if (config)
            store_configure(*store, config);
        return *store;
    }
    return NULL;
}

int store_set_open(struct store_set *set, const char *name, const struct store_config *config,
                   struct store **opened, struct error *error)
{
    struct store *store = find_store(set, name, config);
    if (!store) {
        struct queue *wakeups = writer_queue(set->writer);
        const int result = store_new(&set->root, set->writer, wakeups, name, config, &store, error);
        if (result < 0)
            return result;
        LOCK_SCOPE(&set->lock);
        if (!ARRAY_PUSH(&set->stores, store)) {
            store_free(store);
            return error_no_memory(error);
        }
        queue_wake(wakeups);
    }
    *opened = store;
    return 0;
}

struct root *store_set_root(struct store_set *set)
{
    return &set->root;
}

struct writer *store_set_writer(const struct store_set *set)
{
    return set->writer;
}

struct host_notes *store_set_host(const struct store_set *set)
{
    return set->host;
}

bool store_set_has(struct store_set *set, const char *name)
{
    return find_store(set, name, NULL);
}

int store_set_visit(struct store_set *set, const text_list *recorders, store_visitor *visit,
                    void *context)
{
    LOCK_SCOPE(&set->lock);
    int result = 0;
    ARRAY_FOR_EACH(store, &set->stores)
        if (result == 0 && store_is_selected(*store, recorders))
            result = store_visit(*store, visit, context);
    return result;
}

void store_set_count_pins(struct store_set *set, uint64_t count, uint64_t bytes)
{
    LOCK_SCOPE(&set->lock);
    set->status.pins = count;
    set->status.pin_bytes = bytes;
}

void store_set_get_status(struct store_set *set, struct store_set_status *status)
{
    LOCK_SCOPE(&set->lock);
    *status = set->status;
}
