#include "daemon/capture/extension.h"
#include "daemon/counters/counters.h"

const struct extension *const recorder_extensions[] = {
    &counters_extension,
    NULL,
};
