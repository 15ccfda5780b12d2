#include "daemon/store/store.h"

#include <errno.h>
#include <stdio.h>

#include "daemon/log.h"
#include "daemon/store/adoption.h"
#include "lib/base/clock.h"
#include "lib/base/lock.h"
#include "lib/base/quantity.h"
#include "lib/base/queue.h"

#define REMOVAL_CHECK_INTERVAL MINUTE

struct store {
    struct root *root;
    struct writer *writer;
    struct queue *wakeups;
    uint64_t opened_at;

    pthread_mutex_t lock; /* for the next four */
    struct store_config config;
    bool is_closed;
    struct store_contents contents;
    struct store_status totals;

    uint64_t next_number;
    struct loss pause; /* `gap.from` is where recording last ended */
    uint64_t next_repair;
    uint64_t next_removal_check;
};

DEFINE_CLEANUP(struct store *, store_free)

void store_report_problem(struct store *store, const struct error *problem)
{
    char *text = store->totals.problem;
    if (!*text == !problem)
        return;
    if (problem)
        log_error("%s: %s; what is lost is counted, and writing resumes by itself",
                  store->contents.name, problem->message);
    else
        log_info("%s: writing again", store->contents.name);
    LOCK_SCOPE(&store->lock);
    snprintf(text, sizeof store->totals.problem, "%.255s", problem ? problem->message : "");
}

bool store_has_problem(const struct store *store)
{
    return store->totals.problem[0];
}

void store_add_loss(struct store *store, enum loss_kind kind, const struct timebase *timebase,
                    struct gap_note gap)
{
    static const char *const causes[LOSS_KINDS] = {[LOSS_REMOVED] = GAP_REMOVED,
                                                   [LOSS_DISK_FULL] = GAP_DISK_FULL,
                                                   [LOSS_WRITE_FAILED] = GAP_WRITE_FAILED,
                                                   [LOSS_NO_MEMORY] = GAP_NO_MEMORY};
    LOCK_SCOPE(&store->lock);
    struct loss *loss = &store->contents.losses[kind];
    if (!loss->gap.cause) {
        loss->timebase = *timebase;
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

void store_settle_loss(struct store *store, enum loss_kind kind, uint64_t lost)
{
    LOCK_SCOPE(&store->lock);
    struct gap_note *left = &store->contents.losses[kind].gap;
    left->lost -= lost;
    left->cause = left->lost ? left->cause : NULL;
}

bool store_has_lost_samples(const struct store *store)
{
    for (enum loss_kind kind = 0; kind < LOSS_KINDS; kind++)
        if (store->contents.losses[kind].gap.lost > 0)
            return true;
    return false;
}

void store_note_segment_end(struct store *store, const struct timebase *timebase, uint64_t time)
{
    if (!timebase_is_this_boot(&store->pause.timebase, store->root) || time > store->pause.gap.from)
        store->pause = (struct loss){{.cause = GAP_STOPPED, .from = time}, *timebase};
}

/* A pause across a reboot is given on the earlier boot's clock, since this one's began after it. */
void store_note_resumption(struct store *store, const struct timebase *timebase, uint64_t paused_at,
                           uint64_t time)
{
    struct loss pause = paused_at
                            ? (struct loss){{.cause = GAP_STOPPED, .from = paused_at}, *timebase}
                            : store->pause;
    if (!pause.gap.cause || !store_settings(store).is_always_on)
        return;
    pause.gap.certainty = GAP_UNKNOWN;
    if (timebase_is_this_boot(&pause.timebase, store->root)) {
        pause.timebase = *timebase;
        pause.gap.until = time;
    } else {
        const int64_t by_wall = (int64_t)time + timebase->wall_offset - pause.timebase.wall_offset;
        pause.gap.until = (uint64_t)MAX(by_wall, (int64_t)(pause.gap.from + time));
    }
    if (pause.gap.until > pause.gap.from)
        store_add_loss(store, LOSS_PAUSE, &pause.timebase, pause.gap);
}

/* The store's reference passes to the caller. */
static void take_file(struct store *store, const struct stored_file *file)
{
    LOCK_SCOPE(&store->lock);
    size_t kept = 0;
    ARRAY_FOR_EACH(held, &store->contents.files)
        if (*held != file)
            store->contents.files.items[kept++] = *held;
    store->contents.files.count = kept;
}

/* Forgets the files that someone else has removed, and perhaps counts them as lost. */
static void forget_missing(struct store *store, bool is_loss)
{
    for (size_t i = store->contents.files.count; i-- > 0;) {
        struct stored_file *file = store->contents.files.items[i];
        const struct file_contents *contents = &file->contents;
        if (contents->state == FILE_OPEN || !stored_file_is_missing(file, contents->state))
            continue;
        if (is_loss) {
            const struct timebase timebase = timebase_now(store->root);
            store_add_loss(
                store, LOSS_REMOVED, &timebase,
                (struct gap_note){
                    .from = (uint64_t)MAX((int64_t)contents->reach + file->timebase.age_offset, 0),
                    .until = (uint64_t)MAX((int64_t)contents->until + file->timebase.age_offset, 0),
                    .lost = contents->samples});
        }
        take_file(store, file);
        stored_file_drop(file);
    }
}

static void seal(struct store *store, struct stored_file *file)
{
    struct error error;
    const bool is_first_try = file->contents.state == FILE_OPEN;
    const int result =
        file->path ? stored_file_seal(file, store_settings(store).keep_for, &error) : 0;
    pthread_mutex_lock(&store->lock);
    file->contents.state = result == 0 ? FILE_SEALED : FILE_UNSEALED;
    if (result == 0 && file->path) {
        file->contents.size += BLOCK_HEADER_SIZE;
        file->contents.sealed_at = clock_now();
    }
    pthread_mutex_unlock(&store->lock);
    if (result == -ENOENT)
        forget_missing(store, true);
    else if (result < 0 && is_first_try && !store->totals.problem[0])
        log_warning("%s: %s; it can be read, and will be finished later", store->contents.name,
                    error.message);
}

static bool add_file(struct store *store, struct stored_file *file)
{
    LOCK_SCOPE(&store->lock);
    return ARRAY_PUSH(&store->contents.files, file);
}

int store_begin_file(struct store *store, const struct timebase *timebase, uint64_t time,
                     struct stored_file **begun, struct error *error)
{
    const struct store_config config = store_settings(store);
    const enum file_place place = config.mode == MODE_FLIGHT ? PLACE_MEMORY
                                  : config.is_temporary      ? PLACE_TEMPORARY
                                                             : PLACE_FILE;
    const char *folder = place == PLACE_FILE ? store->contents.name : ".";
    const int prepared = place == PLACE_MEMORY ? 0 : root_prepare(store->root, folder, error);
    if (prepared < 0)
        return prepared;
    if (prepared > 0)
        forget_missing(store, true);

    const struct stored_path path = stored_path_make(store->root, folder, store->next_number,
                                                     (int64_t)time + timebase->wall_offset, "");
    CLEANUP(stored_file_drop_pointer)
    struct stored_file *file =
        stored_file_new(store->root, place, place == PLACE_FILE ? path.text : NULL);
    if (!file)
        return error_no_memory(error);
    file->number = store->next_number;
    file->timebase = *timebase;
    file->contents = (struct file_contents){
        .size = RECORDING_HEADER_SIZE, .from = time, .reach = time, .until = time};
    CLEANUP(close_descriptor) int descriptor = stored_file_create(file, error);
    store->next_number += descriptor == -EEXIST;
    if (descriptor < 0)
        return descriptor;
    if (!add_file(store, file)) {
        stored_file_delete(file, NULL);
        return error_no_memory(error);
    }
    store->next_number++;
    *begun = TAKE_POINTER(file);
    return take_descriptor(&descriptor);
}

void store_count_written(struct store *store, struct stored_file *file, size_t size,
                         const struct segment_part *part)
{
    LOCK_SCOPE(&store->lock);
    file->contents.size += size;
    file->contents.samples += part->samples;
    file->contents.reach = MIN(file->contents.reach, part->time_min);
    file->contents.until = MAX(file->contents.until, part->time_max);
    store->totals.bytes_written += size;
}

void store_finish_file(struct store *store, struct stored_file *file, bool is_rotation)
{
    is_rotation &= file->place == PLACE_FILE;
    if (file->contents.size > RECORDING_HEADER_SIZE) {
        seal(store, file);
    } else {
        take_file(store, file);
        stored_file_delete(file, NULL);
        stored_file_drop(file);
    }
    LOCK_SCOPE(&store->lock);
    store->totals.rotations += is_rotation;
}

void store_expire_file(struct store *store, struct stored_file *file)
{
    take_file(store, file);
    {
        LOCK_SCOPE(&store->lock);
        if (!store->contents.has_expired && timebase_is_this_boot(&file->timebase, store->root))
            store->contents.expired_from = file->contents.from;
        store->contents.has_expired = true;
    }
    struct error error;
    if (stored_file_delete(file, &error) < 0)
        log_warning("%s: %s; it no longer counts against the quota", store->contents.name,
                    error.message);
    stored_file_drop(file);
}

static bool has_unsealed(const struct store *store)
{
    ARRAY_FOR_EACH(file, &store->contents.files)
        if ((*file)->contents.state == FILE_UNSEALED)
            return true;
    return false;
}

uint64_t store_check_files(struct store *store, uint64_t now)
{
    if (now >= store->next_removal_check) {
        forget_missing(store, false);
        store->next_removal_check = now + REMOVAL_CHECK_INTERVAL;
    }
    const stored_file_list *files = &store->contents.files;
    if (now >= store->next_repair && has_unsealed(store)) {
        for (size_t i = 0; i < files->count; i++)
            if (files->items[i]->contents.state == FILE_UNSEALED)
                seal(store, files->items[i]);
        store->next_repair = now + SECOND;
    }
    return has_unsealed(store) ? store->next_repair : TIME_NEVER;
}

static int adopt_files(struct store *store, struct error *error)
{
    stored_file_list *files = &store->contents.files;
    struct adoption found;
    const int result =
        adoption_read_folder(store->root, store->contents.name, files, &found, error);
    if (result < 0)
        return result;
    store->next_number = found.next_number;
    if (files->count > 0)
        store->pause = (struct loss){{.cause = GAP_DAEMON_DOWN, .from = found.recorded_until},
                                     files->items[files->count - 1]->timebase};
    store->contents.has_expired = files->count > 0 && files->items[0]->number > 1;
    if (!store->config.keep_for)
        store->config.keep_for = found.keep_for;
    store_check_files(store, clock_now());
    return 0;
}

int store_new(struct root *root, struct writer *writer, struct queue *wakeups, const char *name,
              const struct store_config *config, struct store **made, struct error *error)
{
    CLEANUP(store_free_pointer) struct store *store = malloc(sizeof *store);
    if (!store)
        return error_no_memory(error);
    *store = (struct store){.root = root,
                            .writer = writer,
                            .wakeups = wakeups,
                            .opened_at = clock_now(),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .config = *config,
                            .next_number = 1};
    snprintf(store->contents.name, sizeof store->contents.name, "%s", name);
    const int result = config->is_temporary ? 0 : adopt_files(store, error);
    if (result == 0)
        *made = TAKE_POINTER(store);
    return result;
}

void store_free(struct store *store)
{
    for (enum loss_kind kind = LOSS_REMOVED; kind < LOSS_KINDS; kind++) {
        const struct gap_note *gap = &store->contents.losses[kind].gap;
        if (gap->lost > 0)
            log_error("%s: %s samples were lost (%s), and no recording could be told so",
                      store->contents.name, quantity_count(gap->lost).text, gap->cause);
    }
    ARRAY_FOR_EACH(file, &store->contents.files)
        stored_file_drop(*file);
    ARRAY_FREE(&store->contents.files);
    free(store);
}

struct writer *store_writer(const struct store *store)
{
    return store->writer;
}

const struct store_contents *store_contents(const struct store *store)
{
    return &store->contents;
}

struct store_config store_settings(struct store *store)
{
    LOCK_SCOPE(&store->lock);
    return store->config;
}

void store_configure(struct store *store, const struct store_config *config)
{
    LOCK_SCOPE(&store->lock);
    store->config = *config;
    store->is_closed = false;
    queue_wake(store->wakeups);
}

void store_close(struct store *store)
{
    if (!store)
        return;
    LOCK_SCOPE(&store->lock);
    store->is_closed = true;
    queue_wake(store->wakeups);
}

bool store_is_closed(struct store *store)
{
    LOCK_SCOPE(&store->lock);
    return store->is_closed;
}

bool store_is_selected(struct store *store, const text_list *recorders)
{
    ARRAY_FOR_EACH(name, recorders)
        if (text_equal(*name, store->contents.name))
            return true;
    LOCK_SCOPE(&store->lock);
    return recorders->count == 0 && !store->config.is_temporary;
}

int store_visit(struct store *store, store_visitor *visit, void *context)
{
    LOCK_SCOPE(&store->lock);
    return visit(context, &store->contents);
}

void store_get_status(struct store *store, struct store_status *status)
{
    LOCK_SCOPE(&store->lock);
    *status = store->totals;
    status->mode = store->config.mode;
    status->quota =
        status->mode == MODE_FLIGHT ? store->config.flight_size : store->config.keep_size;
    ARRAY_FOR_EACH(held, &store->contents.files) {
        const struct stored_file *file = *held;
        status->files += file->place != PLACE_MEMORY;
        status->bytes_held += file->contents.size;
        if (!status->oldest_wall)
            status->oldest_wall = (int64_t)file->contents.from + file->timebase.wall_offset;
    }
    const double lasts = (double)status->quota / (double)MAX(status->bytes_written, 1) *
                         (double)(clock_now() - store->opened_at);
    const bool is_known =
        status->bytes_written > 0 && status->quota != CONFIG_UNLIMITED && lasts < (double)INT64_MAX;
    status->quota_lasts = is_known ? (uint64_t)lasts : TIME_NEVER;
}
