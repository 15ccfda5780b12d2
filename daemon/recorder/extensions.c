#include "daemon/calls/probes.h"
#include "daemon/calls/pt_capture.h"
#include "daemon/counters/counters.h"
#include "daemon/events/extension.h"

const struct extension *const recorder_extensions[] = {
    &counters_extension,
    &probes_extension,
    &pt_capture_extension,
    NULL,
};
