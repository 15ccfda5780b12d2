/* One recorder's holdings: finding those of earlier runs, and accounting for them. */
#include <errno.h>
#include <stdio.h>

#include "daemon/directory.h"
#include "daemon/log.h"
#include "daemon/store/state.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

DEFINE_CLEANUP(struct store *, store_free)

void store_free(struct store *store)
{
    for (enum loss_kind kind = LOSS_REMOVED; kind < LOSS_KINDS; kind++) {
        const struct gap_note *gap = &store->losses[kind].gap;
        store->storage->has_untold_loss |= gap->lost > 0;
        if (gap->lost > 0)
            log_error("%s: %s samples were lost (%s), and no recording could be told so",
                      store->name, quantity_count(gap->lost).text, gap->cause);
    }
    ARRAY_FOR_EACH(holding, &store->holdings)
        holding_drop(*holding);
    ARRAY_FREE(&store->holdings);
    free(store);
}

struct store_config store_settings(struct store *store)
{
    LOCK_STORAGE(store->storage);
    return store->config;
}

void store_set_problem(struct store *store, const struct error *problem)
{
    char *text = store->totals.problem;
    if (!*text == !problem)
        return;
    if (problem)
        log_error("%s: %s; what is lost is counted, and writing resumes by itself", store->name,
                  problem->message);
    else
        log_info("%s: writing again", store->name);
    LOCK_STORAGE(store->storage);
    snprintf(text, sizeof store->totals.problem, "%.255s", problem ? problem->message : "");
}

void store_add_loss(struct store *store, enum loss_kind kind, const struct era *era,
                    struct gap_note gap)
{
    static const char *const causes[LOSS_KINDS] = {[LOSS_REMOVED] = GAP_REMOVED,
                                                   [LOSS_DISK_FULL] = GAP_DISK_FULL,
                                                   [LOSS_WRITE_FAILED] = GAP_WRITE_FAILED,
                                                   [LOSS_NO_MEMORY] = GAP_NO_MEMORY};
    LOCK_STORAGE(store->storage);
    struct loss *loss = &store->losses[kind];
    if (!loss->gap.cause) {
        loss->era = *era;
        loss->gap = (struct gap_note){.cause = gap.cause ? gap.cause : causes[kind],
                                      .from = gap.from,
                                      .until = gap.from,
                                      .cpu = NO_CPU,
                                      .event = NO_EVENT};
    }
    loss->gap.from = MIN(loss->gap.from, gap.from);
    loss->gap.until = MAX(loss->gap.until, gap.until);
    loss->gap.lost += gap.lost;
    loss->gap.certainty = MAX(loss->gap.certainty, gap.certainty);

    *(kind == LOSS_DISK_FULL   ? &store->totals.lost_disk_full
      : kind == LOSS_NO_MEMORY ? &store->totals.lost_no_memory
                               : &store->totals.lost_write_failed) += gap.lost;
}

void store_take_holding(struct store *store, const struct holding *holding)
{
    LOCK_STORAGE(store->storage);
    size_t kept = 0;
    ARRAY_FOR_EACH(held, &store->holdings)
        if (*held != holding)
            store->holdings.items[kept++] = *held;
    store->holdings.count = kept;
}

void store_forget_missing(struct store *store, bool is_loss)
{
    for (size_t i = store->holdings.count; i-- > 0;) {
        struct holding *holding = store->holdings.items[i];
        const struct holding_contents *contents = &holding->contents;
        if (contents->state == HOLDING_OPEN || !holding_is_missing(holding, contents->state))
            continue;
        if (is_loss) {
            const struct era era = storage_era_now(store->storage);
            store_add_loss(
                store, LOSS_REMOVED, &era,
                (struct gap_note){
                    .from = (uint64_t)MAX((int64_t)contents->reach + holding->era.age_offset, 0),
                    .until = (uint64_t)MAX((int64_t)contents->until + holding->era.age_offset, 0),
                    .lost = contents->samples});
        }
        store_take_holding(store, holding);
        holding_drop(holding);
    }
}

static void set_state(struct store *store, struct holding *holding, enum holding_state state)
{
    LOCK_STORAGE(store->storage);
    holding->contents.state = state;
    if (state == HOLDING_SEALED && holding->path) {
        holding->contents.size += BLOCK_HEADER_SIZE;
        holding->contents.sealed_at = clock_now();
    }
}

void store_seal(struct store *store, struct holding *holding)
{
    struct error error;
    const bool is_first_try = holding->contents.state == HOLDING_OPEN;
    const int result = holding->path ? holding_seal(holding, &error) : 0;
    set_state(store, holding, result == 0 ? HOLDING_SEALED : HOLDING_UNSEALED);
    if (result == -ENOENT)
        store_forget_missing(store, true);
    else if (result < 0 && is_first_try && !store->totals.problem[0])
        log_warning("%s: %s; it can be read, and will be finished later", store->name,
                    error.message);
}

/*
 * Another boot is dated once, by the wall clock as it stood at that boot's end, so that steps
 * within it do not matter. It ended before this one began.
 */
static void date_other_boots(struct store *store)
{
    const struct era *later = NULL;
    for (size_t i = store->holdings.count; i-- > 0;) {
        struct holding *holding = store->holdings.items[i];
        struct era *era = &holding->era;
        if (later && strcmp(later->boot_id, era->boot_id) == 0)
            era->age_offset = later->age_offset;
        else if (!era_is_this_boot(era, store->storage))
            era->age_offset =
                MIN(era->wall_offset - clock_wall_offset(0), -(int64_t)holding->contents.until);
        if (!later)
            store->pause.era = *era;
        later = era;
    }
}

static void note_end_of_recording(struct store *store, const struct holding *holding,
                                  uint64_t complete_until)
{
    struct loss *pause = &store->pause;
    if (strcmp(pause->era.boot_id, holding->era.boot_id) == 0)
        complete_until = MAX(complete_until, pause->gap.from);
    *pause = (struct loss){{.cause = GAP_DAEMON_DOWN, .from = complete_until}, holding->era};
}

static int adopt_file(struct store *store, const char *folder, const char *name,
                      struct error *error)
{
    uint64_t number, complete_until = 0;
    const char *suffix = holding_parse_name(name, &number);
    const bool is_sealed = text_equal(suffix, RECORDING_SUFFIX);
    if (!is_sealed && !text_equal(suffix, RECORDING_OPEN_SUFFIX))
        return 0;
    store->next_number = MAX(store->next_number, number + 1);
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%.*s" RECORDING_SUFFIX, folder, (int)(suffix - name), name);
    CLEANUP(holding_drop_pointer)
    struct holding *holding = holding_new(&store->storage->root, PLACE_FILE, path);
    if (!holding || !ARRAY_RESERVE(&store->holdings, 1))
        return error_no_memory(error);
    holding->number = number;
    holding->contents.state = is_sealed ? HOLDING_SEALED : HOLDING_UNSEALED;

    struct error cause;
    int result = holding_inspect(holding, store->name, &complete_until, &cause);
    if (result == -ENOMEM)
        return error_no_memory(error);
    if (result == -ENODATA && !is_sealed && (result = holding_delete(holding, &cause)) == 0)
        return 0;
    if (result < 0) {
        log_warning("%s: %s; leaving it alone", store->name, cause.message);
        return 0;
    }
    note_end_of_recording(store, holding, complete_until);
    store->holdings.items[store->holdings.count++] = holding_hold(holding);
    if (!is_sealed) {
        log_info("%s: adopting %s, which an earlier run left open", store->name, name);
        store_seal(store, holding);
    }
    return 0;
}

static int adopt_files(struct store *store, struct error *error)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%s", store->storage->root.path, store->name);
    CLEANUP(text_list_release) text_list names = {0};
    int result = directory_list(folder, "*", &names);
    if (result < 0)
        return result == -ENOENT ? 0 : error_set_errno(error, result, "cannot list %s", folder);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = adopt_file(store, folder, names.items[i], error);
    date_other_boots(store);
    store->has_expired = store->holdings.count > 0 && store->holdings.items[0]->number > 1;
    return result;
}

static struct store *reopen(struct storage *storage, const char *name)
{
    LOCK_STORAGE(storage);
    struct store *store = storage_find_store(storage, name);
    if (store)
        store->is_closed = false;
    return store;
}

int store_open(struct storage *storage, const char *name, const struct store_config *config,
               struct store **opened, struct error *error)
{
    struct store *known = reopen(storage, name);
    if (known) {
        store_configure(known, config);
        *opened = known;
        return 0;
    }
    CLEANUP(store_free_pointer) struct store *store = malloc(sizeof *store);
    if (!store)
        return error_no_memory(error);
    *store = (struct store){
        .storage = storage, .config = *config, .opened_at = clock_now(), .next_number = 1};
    snprintf(store->name, sizeof store->name, "%s", name);
    const int result = config->is_temporary ? 0 : adopt_files(store, error);
    if (result < 0)
        return result;

    LOCK_STORAGE(storage);
    struct store **link = &storage->stores;
    while (*link)
        link = &(*link)->next;
    *opened = *link = TAKE_POINTER(store);
    queue_wake(storage->deliveries);
    return 0;
}

void store_configure(struct store *store, const struct store_config *config)
{
    LOCK_STORAGE(store->storage);
    store->config = *config;
    queue_wake(store->storage->deliveries);
}

void store_close(struct store *store)
{
    if (!store)
        return;
    LOCK_STORAGE(store->storage);
    store->is_closed = true;
    queue_wake(store->storage->deliveries);
}

void store_get_status(struct store *store, struct store_status *status)
{
    LOCK_STORAGE(store->storage);
    *status = store->totals;
    status->mode = store->config.mode;
    status->quota =
        status->mode == MODE_FLIGHT ? store->config.flight_size : store->config.keep_size;
    ARRAY_FOR_EACH(held, &store->holdings) {
        const struct holding *holding = *held;
        status->files += holding->place != PLACE_MEMORY;
        status->bytes_held += holding->contents.size;
        if (!status->oldest_wall)
            status->oldest_wall = (int64_t)holding->contents.from + holding->era.wall_offset;
    }
    const double lasts = (double)status->quota / (double)MAX(status->bytes_written, 1) *
                         (double)(clock_now() - store->opened_at);
    const bool is_known =
        status->bytes_written > 0 && status->quota != CONFIG_UNLIMITED && lasts < (double)INT64_MAX;
    status->quota_lasts = is_known ? (uint64_t)lasts : TIME_NEVER;
}
