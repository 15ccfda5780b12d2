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

static int open_survey(const struct import_job *job, struct survey *survey, struct error *error)
{
    int result = perf_file_open(&survey->file, job->descriptors[0], error);
    for (size_t i = 1; result == 0 && i < job->descriptor_count; i++)
        if ((result = perf_file_add_part(&survey->file, job->descriptors[i])) < 0)
            return error_set_errno(error, result, "cannot read it");
    if (result == 0)
        result = survey_run(survey, error);
    if (result == 0 && job->tracefs)
        result = add_local_formats(&survey->header, job->tracefs, error);
    return result;
}

int import_perf(const struct import_job *job, struct import_report *report, struct error *error)
{
    struct stat status;
    if (fstat(job->descriptors[0], &status) < 0)
        return error_set_errno(error, -errno, "cannot examine it");
    CLEANUP(survey_release) struct survey survey = {0};
    CLEANUP(description_release) struct description description = {0};
    int result = open_survey(job, &survey, error);
    if (result == 0)
        result = description_make(&description, &survey, job->recorder, error);
    if (result < 0)
        return result;

    CLEANUP(binaries_release)
    struct binaries binaries = {.survey = &survey, .written = status.st_mtime};
    const uint64_t written =
        (uint64_t)status.st_mtim.tv_sec * SECOND + (uint64_t)status.st_mtim.tv_nsec;
    struct conversion conversion = {.survey = &survey,
                                    .description = &description,
                                    .binaries = &binaries,
                                    .wants_symbols = job->wants_symbols,
                                    .wall_offset = survey.header.has_wall_offset
                                                       ? survey.header.wall_offset
                                                       : (int64_t)(written - survey.until),
                                    .out = job->out};
    uint64_t surveyed = 0;
    if ((result = conversion_write(&conversion)) < 0)
        return error_set_errno(error, result, "cannot write the recording");

    ARRAY_FOR_EACH(attr, &survey.attrs)
        surveyed += attr->samples;
    if (conversion.samples != surveyed)
        return error_set(error, -EBADMSG,
                         "its samples read differently a second time: it is still being written, "
                         "or lists events after samples that contradict them");
    report->samples += conversion.samples;
    report->events = description.stream->events.count;
    return omissions_list(&conversion, report) < 0 ? error_no_memory(error) : 0;
}
