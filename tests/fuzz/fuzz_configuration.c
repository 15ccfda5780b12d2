/* Any file loads and prints, or is refused. */
#include "daemon/config/settings.h"
#include "lib/base/cleanup.h"
#include "tests/unit/scratch.c" /* NOLINT(bugprone-suspicious-include): a fuzzer is one file */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    CLEANUP(settings_release) struct settings settings = {0};
    const struct config_arguments arguments = {.roots = scratch_event_roots()};
    struct config *config;
    struct error error;
    buffer_put(&text, data, size);
    buffer_put_byte(&text, '\0');
    if (settings_parse(&settings, "/nowhere/fuzz.conf", (struct bytes){text.data, size}, &error) <
            0 ||
        config_build(&settings, &arguments, &config, &error) < 0)
        return 0;
    CLEANUP(free_pointer) char *printed = NULL;
    FILE *out = open_memstream(&printed, &size);
    config_print(config, out);
    fclose(out);
    config_free(config);
    return 0;
}
