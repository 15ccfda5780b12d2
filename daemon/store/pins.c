#include "daemon/store/pins.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "daemon/directory.h"
#include "daemon/log.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"
#include "lib/format/note.h"

/* No reader takes a pin under this name, so half of one is never mistaken for all. */
#define PARTIAL_SUFFIX ".partial"

enum {
    COPY_SIZE = 64 << 10,
    MAX_NAME_PART = 64,
};

static void pin_release(struct pin *pin)
{
    stored_file_drop(pin->file);
    text_list_release(&pin->label);
}

void pins_release(struct pins *pins)
{
    ARRAY_FOR_EACH(pin, &pins->all)
        pin_release(pin);
    ARRAY_FREE(&pins->all);
}

static int set_label(struct pin *pin, const struct pin_label *label)
{
    pin->is_automatic = label->is_automatic;
    return text_list_add(&pin->label, "%s", label->name) &&
                   text_list_add(&pin->label, "%s", label->id) &&
                   text_list_add(&pin->label, "%s", label->note)
               ? 0
               : -ENOMEM;
}

struct pin_label pin_get_label(const struct pin *pin)
{
    char *const *text = pin->label.items;
    return (struct pin_label){text[0], text[1], text[2], pin->is_automatic};
}

static int take_mark(void *context, const struct note *note)
{
    struct pin *pin = context;
    const struct mark_note *mark = &note->mark;
    return note->type != NOTE_MARK || pin->label.count
               ? 0
               : set_label(pin, &(struct pin_label){mark->name, mark->id, mark->text,
                                                    mark->is_automatic});
}

/* The mark is in the second block of the first segment. */
static int read_pin(struct pin *pin)
{
    CLEANUP(close_descriptor) int descriptor = stored_file_open(pin->file);
    CLEANUP(recording_index_release) struct recording_index index = {0};
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct block_header header;
    int result =
        descriptor < 0 ? descriptor : recording_scan(descriptor, SCAN_HEADERS, &index, NULL);
    if (result != 0 || (result = block_read_header(descriptor, RECORDING_HEADER_SIZE, &header)) < 0)
        return result;
    const uint64_t notes = block_end(RECORDING_HEADER_SIZE, &header);
    if ((result = block_read_header(descriptor, notes, &header)) < 0 ||
        (result = block_read_payload(descriptor, notes, &header, &payload)) < 0)
        return result;
    if (header.summary.type == BLOCK_NOTES)
        result = note_block_visit(buffer_bytes(&payload), take_mark, pin);
    ARRAY_FOR_EACH(segment, &index.segments)
        extract_summarise(&pin->summary, segment);
    pin->summary.bytes = index.size;
    return result < 0 ? result : pin->label.count ? 0 : -EMEDIUMTYPE;
}

static bool keep_pin(struct pins *pins, struct pin *pin)
{
    pin->file->contents = (struct file_contents){.state = FILE_SEALED, .size = pin->summary.bytes};
    if (!ARRAY_PUSH(&pins->all, *pin))
        return false;
    *pin = (struct pin){0};
    return true;
}

static int load_pin(struct pins *pins, const char *folder, const char *name)
{
    uint64_t number;
    int64_t wall;
    const char *suffix = recording_parse_name(name, &number, &wall) ? strchr(name, '.') : NULL;
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (text_equal(suffix, RECORDING_SUFFIX PARTIAL_SUFFIX))
        unlink(path);
    if (!text_equal(suffix, RECORDING_SUFFIX))
        return 0;
    pins->next_number = MAX(pins->next_number, number + 1);
    CLEANUP(pin_release) struct pin pin = {.file = stored_file_new(pins->root, PLACE_FILE, path)};
    const int result = pin.file ? read_pin(&pin) : -ENOMEM;
    if (result < 0 && result != -ENOMEM) {
        log_warning("%s cannot be read as a pin (%s): leaving it alone", path, strerror(-result));
        return 0;
    }
    return result == 0 && keep_pin(pins, &pin) ? 0 : -ENOMEM;
}

int pins_load(struct pins *pins, struct root *root, struct error *error)
{
    *pins = (struct pins){.root = root, .next_number = 1};
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/" PIN_DIRECTORY, root->path);
    CLEANUP(text_list_release) text_list names = {0};
    int result = directory_list(folder, "*", &names);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = load_pin(pins, folder, names.items[i]);
    return result < 0 && result != -ENOENT
               ? error_set_errno(error, result, "cannot read the pins in %s", folder)
               : 0;
}

static void forget(struct pins *pins, size_t index)
{
    struct pin *pin = &pins->all.items[index];
    pin_release(pin);
    memmove(pin, pin + 1, (--pins->all.count - index) * sizeof *pin);
}

void pins_refresh(struct pins *pins)
{
    for (size_t i = pins->all.count; i-- > 0;)
        if (stored_file_is_missing(pins->all.items[i].file, FILE_SEALED))
            forget(pins, i);
}

int pins_delete(struct pins *pins, size_t index, struct error *error)
{
    const int result = stored_file_delete(pins->all.items[index].file, error);
    if (result == 0)
        forget(pins, index);
    return result;
}

uint64_t pins_size(const struct pins *pins)
{
    uint64_t size = 0;
    ARRAY_FOR_EACH(pin, &pins->all)
        size += pin->summary.bytes;
    return size;
}

static int check_quota(const struct pins *pins, uint64_t size, uint64_t quota, struct error *error)
{
    uint64_t kept = 0;
    ARRAY_FOR_EACH(pin, &pins->all)
        kept += pin->is_automatic ? 0 : pin->summary.bytes;
    if (kept + size <= quota)
        return 0;
    return error_set(
        error, -EDQUOT,
        "the pin needs %s, and pins made by hand hold %s of pin-size = %s: unpin some, "
        "raise pin-size, or save a shorter window",
        quantity_size(size).text, quantity_size(kept).text, quantity_size(quota).text);
}

static void evict(struct pins *pins, uint64_t quota)
{
    uint64_t size = pins_size(pins);
    for (size_t i = 0; size > quota && i + 1 < pins->all.count;) {
        const struct pin pin = pins->all.items[i];
        struct error error;
        if (pin.is_automatic)
            log_info("pin-size is reached: evicting %s", pin.file->path);
        const int result = pin.is_automatic ? pins_delete(pins, i, &error) : 1;
        if (result < 0)
            log_warning("%s", error.message);
        size -= result == 0 ? pin.summary.bytes : 0;
        i += result != 0;
    }
}

/* A trigger's name is anyone's text, so only its harmless characters go into a file's name. */
static char *append_name_part(char *end, const char *text)
{
    if (*text)
        *end++ = '-';
    for (size_t i = 0; text[i] && i < MAX_NAME_PART; i++)
        *end++ = isalnum((unsigned char)text[i]) || text[i] == '-' ? text[i] : '_';
    *end = '\0';
    return end;
}

static int copy_extract(struct extract *extract, int descriptor, const char *path,
                        struct error *error)
{
    CLEANUP(free_pointer) uint8_t *data = malloc(COPY_SIZE);
    int result = data ? 0 : -ENOMEM;
    for (ssize_t size; result == 0 && (size = extract_read(extract, data, COPY_SIZE, error));) {
        if (size < 0)
            return (int)size;
        result = io_write_all(descriptor, data, (size_t)size);
    }
    if (result == 0 && fdatasync(descriptor) < 0)
        result = -errno;
    return result < 0 ? error_set_errno(error, result, "cannot write %s", path) : 0;
}

static int save(struct root *root, struct extract *extract, const char *path, struct error *error)
{
    char partial[PATH_MAX + sizeof PARTIAL_SUFFIX];
    snprintf(partial, sizeof partial, "%s" PARTIAL_SUFFIX, path);
    int result = root_prepare(root, PIN_DIRECTORY, error);
    CLEANUP(close_descriptor)
    int descriptor = result < 0 ? result : root_create_file(root, partial, error);
    if (descriptor < 0)
        return descriptor;
    result = copy_extract(extract, descriptor, path, error);
    if (result == 0 && rename(partial, path) < 0)
        result = error_set_errno(error, -errno, "cannot rename %s", partial);
    if (result < 0)
        unlink(partial);
    else if (root_sync_name(path) < 0)
        log_warning("cannot sync the name of %s: a power cut may lose it", path);
    return result;
}

int pins_add(struct pins *pins, struct extract *extract, const struct pin_label *label,
             uint64_t quota, struct error *error)
{
    int result = check_quota(pins, extract->summary.bytes, quota, error);
    if (result < 0)
        return result;
    char detail[2 * (MAX_NAME_PART + 1) + 1];
    append_name_part(append_name_part(detail, label->name), label->id);
    const struct stored_path path = stored_path_make(pins->root, PIN_DIRECTORY, pins->next_number++,
                                                     (int64_t)clock_read(CLOCK_REALTIME), detail);
    CLEANUP(pin_release)
    struct pin pin = {stored_file_new(pins->root, PLACE_FILE, path.text),
                      .summary = extract->summary};
    if (!pin.file || set_label(&pin, label) < 0 || !ARRAY_RESERVE(&pins->all, 1))
        return error_no_memory(error);
    if ((result = save(pins->root, extract, path.text, error)) < 0)
        return result;
    keep_pin(pins, &pin);
    evict(pins, quota);
    return 0;
}

bool pin_matches(const struct pin *pin, const char *text)
{
    return *text && (text_equal(text, pin_get_label(pin).id) ||
                     text_equal(basename(text), basename(pin->file->path)));
}

struct extract *pin_make_extract(const struct pin *pin)
{
    CLEANUP(extract_free_pointer) struct extract *extract = extract_new();
    if (!extract || extract_add(extract, pin->file, 0, pin->summary.bytes) < 0)
        return NULL;
    extract->summary = pin->summary;
    return TAKE_POINTER(extract);
}
