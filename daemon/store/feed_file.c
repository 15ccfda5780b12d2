/* The file that a feed is writing: made when there is something to put in it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/store/state.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"

void feed_file_finish(struct feed *feed)
{
    struct store *store = feed->store;
    struct holding *holding = TAKE_POINTER(feed->holding);
    if (!holding)
        return;
    close_descriptor(&feed->descriptor);
    feed->is_dirty = false;
    if (holding->contents.size > RECORDING_HEADER_SIZE) {
        store_seal(store, holding);
        store->storage->next_space_check = 0;
        return;
    }
    store_take_holding(store, holding);
    holding_delete(holding, NULL);
    holding_drop(holding);
}

void feed_fail(struct feed *feed, int code, const struct error *error)
{
    feed->is_dropping = true;
    feed->drop_kind = code == -ENOSPC || code == -EDQUOT ? LOSS_DISK_FULL
                      : code == -ENOMEM                  ? LOSS_NO_MEMORY
                      : code == -ENOENT                  ? LOSS_REMOVED
                                                         : LOSS_WRITE_FAILED;
    store_set_problem(feed->store, error);
    feed_file_finish(feed);
}

static int create_descriptor(struct store *store, struct holding *holding, struct error *error)
{
    struct root *root = holding->root;
    int result = holding->place == PLACE_MEMORY
                     ? 0
                     : root_prepare(root, holding->path ? store->name : ".", error);
    if (result < 0)
        return result;
    if (result > 0)
        store_forget_missing(store, true);
    if (holding->path)
        return root_create_file(root, holding_path(holding, HOLDING_OPEN).text, error);

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/.record-XXXXXX", root->path);
    holding->descriptor = holding->place == PLACE_MEMORY
                              ? memfd_create("perftape-flight", MFD_CLOEXEC)
                              : mkostemp(path, O_CLOEXEC);
    if (holding->descriptor < 0 || (holding->place == PLACE_TEMPORARY && unlink(path) < 0))
        result = -errno;
    else
        result = holding_open(holding);
    return result < 0 ? error_set_errno(error, result, "cannot make room for a recording") : result;
}

static bool add_holding(struct store *store, struct holding *holding)
{
    LOCK_STORAGE(store->storage);
    return ARRAY_PUSH(&store->holdings, holding);
}

static int begin_file(struct feed *feed, const struct era *era, uint64_t time, struct error *error)
{
    struct store *store = feed->store;
    struct root *root = &store->storage->root;
    const struct store_config config = store_settings(store);
    const enum holding_place place = config.mode == MODE_FLIGHT ? PLACE_MEMORY
                                     : config.is_temporary      ? PLACE_TEMPORARY
                                                                : PLACE_FILE;
    const struct holding_path path = holding_make_path(root, store->name, store->next_number,
                                                       (int64_t)time + era->wall_offset, "");
    CLEANUP(holding_drop_pointer)
    struct holding *holding = holding_new(root, place, place == PLACE_FILE ? path.text : NULL);
    CLEANUP(buffer_free) struct buffer header = {0};
    if (!holding || recording_append_header(&header) < 0)
        return error_no_memory(error);
    holding->number = store->next_number;
    holding->era = *era;
    holding->contents = (struct holding_contents){.from = time, .reach = time, .until = time};

    CLEANUP(close_descriptor) int descriptor = create_descriptor(store, holding, error);
    store->next_number += descriptor == -EEXIST;
    if (descriptor < 0)
        return descriptor;
    int result = io_write_all(descriptor, header.data, header.size);
    holding->contents.size = header.size;
    if (result == 0 && !add_holding(store, holding))
        result = -ENOMEM;
    if (result < 0) {
        holding_delete(holding, NULL);
        return error_set_errno(error, result, "cannot begin %s", holding_describe(holding));
    }
    store->next_number++;
    feed->holding = TAKE_POINTER(holding);
    feed->descriptor = take_descriptor(&descriptor);
    feed->is_name_synced = false;
    feed->synced_until = time;
    feed->unsynced_samples = 0;
    return 0;
}

static int append(struct feed *feed, struct bytes blocks, struct error *error)
{
    struct stat status;
    if (feed->holding->path && fstat(feed->descriptor, &status) == 0 && status.st_nlink == 0)
        return error_set(error, -ENOENT, "%s was removed while it was being written",
                         holding_describe(feed->holding));
    const int result = io_write_all(feed->descriptor, blocks.data, blocks.size);
    if (result == 0)
        return 0;
    const bool is_whole = ftruncate(feed->descriptor, (off_t)feed->holding->contents.size) == 0;
    return error_set_errno(error, result, "cannot write %s%s", holding_describe(feed->holding),
                           is_whole ? "" : ", nor cut off its last part");
}

static bool is_same_era(const struct era *left, const struct era *right)
{
    return strcmp(left->boot_id, right->boot_id) == 0 &&
           llabs(left->wall_offset - right->wall_offset) < (int64_t)(10 * MILLISECOND);
}

bool feed_file_write(struct feed *feed, const struct era *era, struct bytes blocks,
                     const struct holding_contents *adds)
{
    struct error error;
    if (feed->holding && !is_same_era(&feed->holding->era, era))
        feed_file_finish(feed);
    int result = feed->holding ? 0 : begin_file(feed, era, adds->from, &error);
    if (!feed->holding || (result = append(feed, blocks, &error)) < 0) {
        feed_fail(feed, result, &error);
        return false;
    }
    feed->is_dirty = feed->holding->path;
    feed->written_at = clock_now();
    feed->unsynced_samples += adds->samples;

    struct store *store = feed->store;
    LOCK_STORAGE(store->storage);
    struct holding_contents *contents = &feed->holding->contents;
    contents->size += blocks.size;
    contents->samples += adds->samples;
    contents->reach = MIN(contents->reach, adds->reach);
    contents->until = MAX(contents->until, adds->until);
    store->totals.bytes_written += blocks.size;
    store->totals.samples_written += adds->samples;
    return true;
}

void feed_file_sync(struct feed *feed)
{
    int result = fdatasync(feed->descriptor) < 0 ? -errno : 0;
    if (result == 0 && !feed->is_name_synced)
        feed->is_name_synced = root_sync_name(feed->holding->path) == 0;
    if (result < 0) {
        /* The kernel may have thrown away the pages that it could not write. */
        struct error error;
        error_set_errno(&error, result, "cannot sync %s", holding_describe(feed->holding));
        feed_fail(feed, result, &error);
        store_add_loss(feed->store, feed->drop_kind, &feed->era,
                       (struct gap_note){.from = feed->synced_until,
                                         .until = feed->written_at,
                                         .lost = feed->unsynced_samples,
                                         .certainty = GAP_AT_MOST});
    }
    feed->is_dirty = false;
    feed->synced_until = feed->written_at;
    feed->unsynced_samples = 0;
}
