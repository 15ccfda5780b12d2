#include "daemon/capture/extension.h"

const struct extension *const recorder_extensions[] = {
    NULL,
};
