#include "client/import/import.h"

#include <errno.h>
#include <glob.h>
#include <libgen.h>
#include <sys/stat.h>

#include "client/import/omissions.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"

enum {
    MAX_FORMAT_SIZE = 1 << 20
};

/* They come after the file's own, which therefore win. */
static int add_local_formats(struct perf_header *header, const char *tracefs, struct error *error)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    CLEANUP(globfree) glob_t found = {0};
    buffer_printf(&text, "%s/events/*/*/format", tracefs);
    if (text.failed || glob((const char *)text.data, 0, NULL, &found) != 0)
        return error_set(error, -ENOENT, "%s holds no tracepoint formats that you may read",
                         tracefs);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i];
        buffer_clear(&text);
        int result = io_read_file(path, MAX_FORMAT_SIZE, &text);
        if (result < 0)
            return error_set_errno(error, result, "cannot read %s", path);
        if (perf_header_add_format(header, basename(dirname(dirname(path))), buffer_bytes(&text)) <
            0)
            return error_no_memory(error);
    }
    return 0;
}

static int open_prescan(const struct import_job *job, struct prescan *prescan, struct error *error)
{
    int result = perf_file_open(&prescan->file, job->descriptors[0], error);
    for (size_t i = 1; result == 0 && i < job->descriptor_count; i++)
        if ((result = perf_file_add_part(&prescan->file, job->descriptors[i])) < 0)
            return error_set_errno(error, result, "cannot read it");
    if (result == 0)
        result = prescan_run(prescan, error);
    if (result == 0 && job->tracefs)
        result = add_local_formats(&prescan->header, job->tracefs, error);
    return result;
}

int import_perf(const struct import_job *job, struct import_report *report, struct error *error)
{
    struct stat status;
    if (fstat(job->descriptors[0], &status) < 0)
        return error_set_errno(error, -errno, "cannot examine it");
    CLEANUP(prescan_release) struct prescan prescan = {0};
    CLEANUP(description_release) struct description description = {0};
    int result = open_prescan(job, &prescan, error);
    if (result == 0)
        result = description_make(&description, &prescan, job->recorder, error);
    if (result < 0)
        return result;

    CLEANUP(binaries_release)
    struct binaries binaries = {.prescan = &prescan, .written = status.st_mtime};
    const uint64_t written =
        (uint64_t)status.st_mtim.tv_sec * SECOND + (uint64_t)status.st_mtim.tv_nsec;
    struct conversion conversion = {.prescan = &prescan,
                                    .description = &description,
                                    .binaries = &binaries,
                                    .wants_symbols = job->wants_symbols,
                                    .wall_offset = prescan.header.has_wall_offset
                                                       ? prescan.header.wall_offset
                                                       : (int64_t)(written - prescan.until),
                                    .out = job->out};
    uint64_t prescanned = 0;
    if ((result = conversion_write(&conversion)) < 0)
        return error_set_errno(error, result, "cannot write the recording");

    ARRAY_FOR_EACH(attr, &prescan.attrs)
        prescanned += attr->samples;
    if (conversion.samples != prescanned)
        return error_set(error, -EBADMSG,
                         "its samples read differently a second time: it is still being written, "
                         "or lists events after samples that contradict them");
    report->samples += conversion.samples;
    report->events = description.stream->events.count;
    return omissions_list(&conversion, report) < 0 ? error_no_memory(error) : 0;
}
