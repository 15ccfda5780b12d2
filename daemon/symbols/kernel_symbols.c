#include "daemon/symbols/kernel_symbols.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/bpf.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <xxhash.h>

#include "daemon/log.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"
#include "lib/elf/elf_functions.h"
#include "lib/elf/kallsyms.h"

#define KALLSYMS "/proc/kallsyms"
#define MAX_FUNCTION_SIZE (256 * KIB)
#define MIN_FREE_SPACE (64 * MIB)
#define MAX_PADDING 64
#define MAX_BPF_FUNCTIONS 256
#define PAGE (4 * KIB)
#define FRESH_FOR (2 * SECOND)
#define RETRY_AFTER MINUTE
#define NOT_CODE UINT32_MAX
#define OUTSIDE_KERNEL "?" /* the owner of an address that nothing is known at */

struct entry {
    uint64_t address;
    uint32_t text; /* where its name and then its owner are in the file; or NOT_CODE */
    uint32_t is_global : 1;
    uint32_t bpf_size : 31; /* of a BPF function, or 0 if that is unknown */
};

/* The file holds the texts, and then the entries by address. */
struct kernel_symbols {
    char *directory;
    char *image;
    size_t image_size;
    const struct entry *entries;
    size_t count;
    uint64_t loaded_at;
    uint64_t modules; /* a hash of which were loaded, and where */
    bool has_warned;
};

typedef ARRAY(struct entry) entry_list;

DEFINE_CLEANUP(FILE *, fclose)

struct kernel_symbols *kernel_symbols_new(const char *directory)
{
    struct kernel_symbols *symbols = calloc(1, sizeof *symbols);
    if (symbols && !(symbols->directory = strdup(directory)))
        free(TAKE_POINTER(symbols));
    return symbols;
}

static void unload(struct kernel_symbols *symbols)
{
    if (symbols->image)
        munmap(TAKE_POINTER(symbols->image), symbols->image_size);
    symbols->count = 0;
}

void kernel_symbols_free(struct kernel_symbols *symbols)
{
    if (!symbols)
        return;
    unload(symbols);
    free(symbols->directory);
    free(symbols);
}

static uint64_t hash_modules(void)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    uint64_t hash = 0;
    if (io_read_file("/proc/modules", 16 * MIB, &text) < 0)
        return hash;
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *address = strstr(line, " 0x");
        hash = XXH3_64bits_withSeed(line, strcspn(line, " "),
                                    hash + (address ? strtoull(address, NULL, 16) : 0));
    }
    return hash;
}

static int compare_entries(const void *left, const void *right)
{
    return COMPARE(((const struct entry *)left)->address, ((const struct entry *)right)->address);
}

/* Writes the texts and lists the entries. Returns the size written, or a negative errno. */
static ssize_t copy_kallsyms(FILE *out, entry_list *entries)
{
    CLEANUP(fclose_pointer) FILE *in = fopen(KALLSYMS, "re");
    CLEANUP(free_pointer) char *text = NULL;
    if (!in)
        return -errno;
    size_t written = 0, capacity = 0;
    for (bool follows_code = false; getline(&text, &capacity, in) > 0;) {
        struct kallsyms_line line;
        if (!kallsyms_parse_line(text, &line) || line.address == 0)
            continue;
        /* Padding and data matter only where they end a function. The kernel's own are in order. */
        const bool is_code = line.is_code && strncmp(line.name, "__pfx_", 6) != 0;
        if ((is_code || follows_code || *line.owner) &&
            !ARRAY_PUSH(entries,
                        (struct entry){line.address, is_code ? (uint32_t)written : NOT_CODE,
                                       line.is_global, 0}))
            return -ENOMEM;
        if (is_code)
            written += fwrite(line.name, 1, strlen(line.name) + 1, out) +
                       fwrite(line.owner, 1, strlen(line.owner) + 1, out);
        follows_code = is_code;
    }
    for (; written % sizeof(struct entry) != 0; written++)
        fputc(0, out);
    return !feof(in) ? -EIO : entries->count == 0 ? -EPERM : (ssize_t)written;
}

/* Kallsyms gives no sizes, and code without a name lies between BPF programs. It takes root. */
static void measure_bpf_programs(entry_list *entries)
{
    union bpf_attr attributes = {0};
    for (uint32_t id = 0; entries->count > 0;) {
        memset(&attributes, 0, sizeof attributes);
        attributes.start_id = id;
        if (syscall(SYS_bpf, BPF_PROG_GET_NEXT_ID, &attributes, sizeof attributes) < 0)
            return;
        attributes.prog_id = id = attributes.next_id;
        attributes.next_id = 0;
        CLEANUP(close_descriptor)
        int program = (int)syscall(SYS_bpf, BPF_PROG_GET_FD_BY_ID, &attributes, sizeof attributes);
        uint64_t addresses[MAX_BPF_FUNCTIONS] = {0};
        uint32_t sizes[MAX_BPF_FUNCTIONS] = {0};
        struct bpf_prog_info info = {.nr_jited_ksyms = MAX_BPF_FUNCTIONS,
                                     .nr_jited_func_lens = MAX_BPF_FUNCTIONS,
                                     .jited_ksyms = (uintptr_t)addresses,
                                     .jited_func_lens = (uintptr_t)sizes};
        attributes.info.bpf_fd = (uint32_t)program;
        attributes.info.info_len = sizeof info;
        attributes.info.info = (uintptr_t)&info;
        if (syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &attributes, sizeof attributes) < 0)
            continue;
        for (size_t i = 0; i < MAX_BPF_FUNCTIONS && addresses[i]; i++) {
            struct entry *entry = bsearch(&(struct entry){.address = addresses[i]}, entries->items,
                                          entries->count, sizeof *entry, compare_entries);
            if (entry)
                entry->bpf_size = sizes[i] & INT32_MAX;
        }
    }
}

/* Takes the descriptor, which is negative if it could not be opened. */
static int load_into(struct kernel_symbols *symbols, int descriptor)
{
    CLEANUP(fclose_pointer) FILE *out = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!out) {
        close_descriptor(&descriptor);
        return -EIO;
    }
    entry_list entries = {0};
    const ssize_t texts = copy_kallsyms(out, &entries);
    const size_t count = entries.count;
    if (texts >= 0) {
        ARRAY_SORT(&entries, compare_entries);
        measure_bpf_programs(&entries);
        fwrite(entries.items, sizeof *entries.items, count, out);
    }
    ARRAY_FREE(&entries);
    malloc_trim(0);
    if (texts < 0 || fflush(out) != 0 || ferror(out))
        return texts < 0 ? (int)texts : -EIO;

    const size_t size = (size_t)texts + count * sizeof(struct entry);
    char *image = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (image == MAP_FAILED)
        return -errno;
    symbols->image = image;
    symbols->image_size = size;
    symbols->entries = (const void *)(image + texts);
    symbols->count = count;
    return 0;
}

/* -1 where it might take the last room from recordings. */
static int open_on_disk(const char *directory)
{
    struct statvfs disk;
    if (statvfs(directory, &disk) < 0 || (uint64_t)disk.f_bavail * disk.f_frsize < MIN_FREE_SPACE)
        return -1;
    return open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR);
}

static void load(struct kernel_symbols *symbols)
{
    unload(symbols);
    symbols->modules = hash_modules();
    int result = load_into(symbols, open_on_disk(symbols->directory));
    /* A full disk is no reason for later recordings to lack names. */
    if (result == -EIO)
        result = load_into(symbols, memfd_create("kallsyms", MFD_CLOEXEC));
    symbols->loaded_at = clock_now();
    if (result == 0 || symbols->has_warned)
        return;
    symbols->has_warned = true;
    if (result == -EPERM)
        log_warning("the kernel's functions go unnamed, since " KALLSYMS " hides their addresses: "
                    "grant CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1");
    else
        log_warning("the kernel's functions go unnamed: cannot read " KALLSYMS ": %s",
                    strerrordesc_np(-result));
}

static struct elf_function function_of(const struct kernel_symbols *symbols,
                                       const struct entry *entry)
{
    return (struct elf_function){.name = symbols->image + entry->text,
                                 .binding = entry->is_global ? STB_GLOBAL : STB_LOCAL};
}

static struct found_symbol find(const struct kernel_symbols *symbols, uint64_t address)
{
    const struct entry *entries = symbols->entries;
    size_t after = 0;
    for (size_t high = symbols->count; after < high;) {
        const size_t middle = after + (high - after) / 2;
        if (entries[middle].address <= address)
            after = middle + 1;
        else
            high = middle;
    }
    const struct found_symbol unknown = {address, 1, "", OUTSIDE_KERNEL, false};
    if (after == 0)
        return unknown;
    const uint64_t start = entries[after - 1].address;
    uint64_t size = after < symbols->count ? entries[after].address - start : UINT64_MAX;
    const uint32_t bpf_size = entries[after - 1].bpf_size;
    struct elf_function best = {0};
    while (after-- > 0 && entries[after].address == start) {
        if (entries[after].text == NOT_CODE)
            continue;
        const struct elf_function alias = function_of(symbols, &entries[after]);
        if (!best.name || elf_function_is_preferred(&alias, &best))
            best = alias;
    }
    if (!best.name)
        return size <= MAX_PADDING ? (struct found_symbol){start, size, "", "", false} : unknown;

    const char *owner = best.name + strlen(best.name) + 1;
    if (strcmp(owner, KALLSYMS_BPF) == 0)
        size = bpf_size;
    else if (size > MAX_FUNCTION_SIZE) /* the last function of its memory has no known end */
        size = PAGE - start % PAGE;
    return address - start < size && start + size > start
               ? (struct found_symbol){start, size, best.name, owner, false}
               : unknown;
}

static bool is_stale(const struct kernel_symbols *symbols, const struct symbol_job *job)
{
    const uint64_t age = clock_now() - symbols->loaded_at;
    /* A recorder that starts asks for nothing. It has no records of the BPF loaded before. */
    if (symbols->loaded_at == 0 || job->offsets.count == 0)
        return symbols->loaded_at == 0 || age > FRESH_FOR;
    if (symbols->count == 0)
        return age > RETRY_AFTER;
    ARRAY_FOR_EACH(address, &job->offsets)
        if (*find(symbols, *address).owner)
            return hash_modules() != symbols->modules;
    return false;
}

int kernel_symbols_answer(struct kernel_symbols *symbols, struct symbol_job *job)
{
    if (is_stale(symbols, job))
        load(symbols);
    buffer_put_sized(&job->reply, NULL, 0);
    uint64_t covered = 0;
    ARRAY_FOR_EACH(address, &job->offsets) {
        if (*address < covered || *address == UINT64_MAX || symbols->count == 0)
            continue;
        const struct found_symbol symbol = find(symbols, *address);
        reply_put_symbol(&job->reply, &symbol);
        covered = symbol.offset + symbol.size;
    }
    return job->reply.failed ? -ENOMEM : 0;
}

uint64_t kernel_symbols_text_start(void)
{
    CLEANUP(fclose_pointer) FILE *in = fopen(KALLSYMS, "re");
    CLEANUP(free_pointer) char *text = NULL;
    for (size_t capacity = 0; in && getline(&text, &capacity, in) > 0;) {
        struct kallsyms_line line;
        if (kallsyms_parse_line(text, &line) && line.is_code)
            return line.address;
    }
    return 0;
}

struct kernel_range kernel_symbols_scheduler(void)
{
    CLEANUP(fclose_pointer) FILE *in = fopen(KALLSYMS, "re");
    CLEANUP(free_pointer) char *text = NULL;
    uint64_t start = 0;
    for (size_t capacity = 0; in && getline(&text, &capacity, in) > 0;) {
        struct kallsyms_line line;
        if (!strstr(text, " __sched_text_") || !kallsyms_parse_line(text, &line))
            continue;
        if (strcmp(line.name, "__sched_text_start") == 0)
            start = line.address;
        else if (start)
            return (struct kernel_range){start, line.address};
    }
    return (struct kernel_range){0};
}

struct build_id kernel_symbols_build_id(const char *module)
{
    char path[PATH_MAX] = "/sys/kernel/notes";
    if (module)
        snprintf(path, sizeof path, "/sys/module/%s/notes/.note.gnu.build-id", module);
    CLEANUP(buffer_free) struct buffer notes = {0};
    if (io_read_file(path, MIB, &notes) < 0)
        return (struct build_id){0};
    return build_id_from(notes_find_build_id(buffer_bytes(&notes)));
}
