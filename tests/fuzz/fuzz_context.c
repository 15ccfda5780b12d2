/* The files that context reads, interpreters' command lines, and the kernel's hits. */
#include "daemon/context/parse.h"
#include "daemon/process_events/hit.h"
#include "lib/base/cleanup.h"
#include "lib/process/script.h"

static void take_record(void *context, const struct process_record *record)
{
    (void)context;
    if (strlen(record->text) > HIT_TEXT_SIZE + 1)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct file_key keys[] = {{"some", CONTEXT_PRESSURE_CPU, IN_MICROSECONDS},
                                           {"allocstall_", CONTEXT_MEMORY_RECLAIM_STALLS, IN_PAGES},
                                           {"", CONTEXT_MEMORY_USED, IN_OWN_UNIT},
                                           {0}};
    CLEANUP(free_pointer) char *text = strndup((const char *)data, size);
    uint64_t values[MAX_FILE_KEYS];
    if (parse_keys(text, keys, values) >> (COUNT_OF(keys) - 1))
        abort();
    parse_cpu_times(text, &(struct cpu_times){0});
    struct disk_line disk;
    for (const char *rest = text; parse_disk(&rest, &disk);)
        if (!*disk.name || strchr(disk.name, '/'))
            abort();

    const struct bytes input = {data, size};
    const char *script = script_find(input);
    if (script && (*script == '-' || (const uint8_t *)script + strlen(script) >= data + size))
        abort();

    for (enum hit_kind kind = 0; kind < HIT_KINDS; kind++) {
        struct stored_sample sample = {.payload = input};
        uint8_t scratch[TRANSLATION_SIZE];
        hit_tell(kind, true, &sample, take_record, NULL);
        hit_translate(kind, true, &sample, scratch);
    }
    return 0;
}
