/* Any bytes either are refused as perf.data, or give a whole recording with every sample. */
#include <sys/mman.h>

#include "client/import/import.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/format/recording.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(close_descriptor) int input = memfd_create("perf.data", MFD_CLOEXEC);
    FILE *out = fdopen(memfd_create("recording", MFD_CLOEXEC), "w");
    if (!out || io_write_all(input, data, size) < 0)
        abort();
    /* Without symbols, no path in the input is ever opened. */
    const struct import_job job = {&input, 1, out, .recorder = "perf"};
    struct import_report report = {0};
    if (import_perf(&job, &report, NULL) == 0) {
        struct recording_index index = {0};
        if (fflush(out) != 0 || recording_scan(fileno(out), SCAN_PAYLOADS, &index, NULL) < 0 ||
            !index.is_finished || index.damages.count > 0)
            abort();
        ARRAY_FOR_EACH(segment, &index.segments)
            report.samples -= segment->samples;
        if (report.samples != 0)
            abort();
        recording_index_release(&index);
    }
    buffer_free(&report.remarks);
    fclose(out);
    return 0;
}
