#include "lib/symbols/symbol_search.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "lib/base/bisect.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "lib/elf/frame_bounds.h"

#define JIT_MAP_MAX_SIZE (256 * MIB) /* of a larger one, only the end is read */
#define JIT_READ_SIZE (64 * KIB)     /* and so the longest line */
#define MAX_SOURCES_SIZE (32 * MIB)  /* in one reply */

/* What is known so far of one offset. Of functions within functions, the innermost is taken. */
struct match {
    struct elf_function function; /* without a name if there is none */
    uint64_t clear_from;          /* no function begins or ends between these and the offset */
    uint64_t clear_until;
};

struct search {
    const uint64_t *offsets;
    size_t count;
    struct match *matches;
    const struct elf_file *jumping; /* the file, if jumps are followed */
    const struct jit_maps *maps;
};

static size_t first_at_or_after(const struct search *search, uint64_t offset)
{
    return BISECT(i, search->count, search->offsets[i] < offset);
}

static int match_function(void *context, const struct elf_function *function)
{
    const struct search *search = context;
    const uint64_t end = function->offset + function->size;
    if (end <= function->offset)
        return 0;
    size_t i = first_at_or_after(search, function->offset);
    if (i > 0)
        search->matches[i - 1].clear_until =
            MIN(search->matches[i - 1].clear_until, function->offset);
    for (; i < search->count && search->offsets[i] < end; i++) {
        struct elf_function *best = &search->matches[i].function;
        if (!best->name || function->offset > best->offset ||
            (function->offset == best->offset && elf_function_is_preferred(function, best)))
            *best = *function;
    }
    if (i < search->count)
        search->matches[i].clear_from = MAX(search->matches[i].clear_from, end);
    return 0;
}

static int match_function_and_target(void *context, const struct elf_function *function)
{
    const struct search *search = context;
    struct elf_function target = *function;
    if (search->jumping && elf_file_follow_jump(search->jumping, &target))
        match_function(context, &target);
    return match_function(context, function);
}

/* Divides the stretches without a name, and leaves the others as they are. */
static int match_bounds(void *context, uint64_t offset, uint64_t size)
{
    const struct search *search = context;
    const uint64_t end = offset + size;
    size_t i = first_at_or_after(search, offset);
    for (size_t before = i; before-- > 0 && !search->matches[before].function.name &&
                            search->matches[before].clear_until > offset;)
        search->matches[before].clear_until = offset;
    for (; i < search->count && search->offsets[i] < end; i++) {
        struct match *match = &search->matches[i];
        if (!match->function.name)
            *match = (struct match){{offset, size, .name = ""},
                                    MAX(match->clear_from, offset),
                                    MIN(match->clear_until, end)};
    }
    for (; i < search->count && !search->matches[i].function.name &&
           search->matches[i].clear_from < end;
         i++)
        search->matches[i].clear_from = end;
    return 0;
}

static void put_match(const struct match *match, struct buffer *reply)
{
    const struct elf_function *function = &match->function;
    struct found_symbol symbol = {match->clear_from, match->clear_until - match->clear_from, "", "",
                                  .has_only_bounds = function->name && !*function->name};
    char name[ELF_MAX_NAME + 1];
    if (function->name) {
        symbol.name = elf_function_name(function, name);
        symbol.size = MIN(match->clear_until, function->offset + function->size) - symbol.offset;
    }
    if (symbol.size > 0)
        reply_put_symbol(reply, &symbol);
}

int symbol_search_elf(const struct elf_file *file, const struct elf_file *debug, bool follows_jumps,
                      const uint64_t *offsets, size_t count, struct buffer *reply)
{
    if (count == 0)
        return 0;
    CLEANUP(free_pointer) struct match *matches = calloc(count, sizeof *matches);
    if (!matches)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        matches[i].clear_until = UINT64_MAX;
    struct search search = {offsets, count, matches, follows_jumps ? file : NULL, NULL};
    const int result = elf_file_visit_functions(file, debug, match_function_and_target, &search);
    if (result < 0)
        return result;
    for (size_t i = count - 1; i-- > 0;)
        matches[i].clear_until = MIN(matches[i].clear_until, matches[i + 1].clear_until);
    bool lacks_names = false;
    for (size_t i = 0; i < count; i++) {
        struct match *match = &matches[i];
        lacks_names |= !match->function.name;
        match->clear_from = MAX(match->clear_from, match->function.offset);
        if (i > 0)
            match->clear_from = MAX(match->clear_from, match[-1].clear_from);
    }
    if (lacks_names)
        frame_bounds_visit(file, match_bounds, &search);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || matches[i].clear_from != matches[i - 1].clear_from)
            put_match(&matches[i], reply);
    return 0;
}

static void put_positions(const struct source_chain *chain, struct buffer *out)
{
    buffer_clear(out);
    for (size_t i = 0; i < chain->depth; i++) {
        const struct source_position *position = &chain->positions[i];
        buffer_put(out, position->function, strnlen(position->function, SYMBOL_MAX_NAME));
        buffer_put_byte(out, 0);
        source_position_put_path(position, out);
        buffer_put_varint(out, position->line);
    }
}

void symbol_search_sources(struct source_lines *lines, const uint64_t *offsets, size_t count,
                           uint64_t deadline, struct buffer *reply)
{
    CLEANUP(buffer_free) struct buffer positions = {0};
    struct source_chain chain = {0};
    const size_t max_size = reply->size + MAX_SOURCES_SIZE;
    for (size_t i = 0, found = 0; i < count && offsets[i] < UINT64_MAX; i++) {
        if (offsets[i] < chain.until)
            continue;
        source_lines_find(lines, offsets[i], &chain);
        put_positions(&chain, &positions);
        if (!positions.failed && chain.until > offsets[i])
            reply_put_source(reply, &(struct found_source){offsets[i], chain.from,
                                                           chain.until - chain.from,
                                                           buffer_bytes(&positions)});
        if (reply->size > max_size ||
            (++found % 8 == 0 && clock_read(CLOCK_THREAD_CPUTIME_ID) > deadline))
            return;
    }
}

static bool parse_hex(char **text, uint64_t *number)
{
    *text += strspn(*text, " \t");
    if (!isxdigit((unsigned char)**text))
        return false;
    *number = strtoull(*text, text, 16);
    return **text == ' ' || **text == '\t';
}

/* A later line takes away the part of an earlier one's range that is on its side of the offset. */
static void match_line(const struct search *search, char *line)
{
    uint64_t start, size;
    if (!parse_hex(&line, &start) || !parse_hex(&line, &size) || start + size <= start)
        return;
    line += strspn(line, " \t");
    line[strcspn(line, "\r")] = '\0';
    const struct jit_maps *maps = search->maps;
    const uint64_t from = time_subtract(start, maps->start),
                   until = MIN(time_subtract(start + size, maps->start), maps->size);
    const uint64_t end = maps->offset + until;
    start = maps->offset + from;
    if (!*line || from >= until || end <= start)
        return;
    size_t i = first_at_or_after(search, start);
    for (size_t before = i; before-- > 0 && search->matches[before].clear_until > start;)
        search->matches[before].clear_until = start;
    for (; i < search->count && search->offsets[i] < end; i++) {
        free((char *)search->matches[i].function.name);
        search->matches[i] = (struct match){{.name = strndup(line, SYMBOL_MAX_NAME)}, start, end};
    }
    for (; i < search->count && search->matches[i].function.name &&
           search->matches[i].clear_from < end;
         i++)
        search->matches[i].clear_from = end;
}

/* A last line without its newline is still being written, and is left for next time. */
static int match_lines(const struct search *search, int descriptor)
{
    const off_t size = lseek(descriptor, 0, SEEK_END);
    CLEANUP(free_pointer) char *text = malloc(JIT_READ_SIZE);
    if (size < 0 || !text)
        return -errno;
    off_t position = MAX(size - (off_t)JIT_MAP_MAX_SIZE, 0);
    for (bool is_whole = position == 0; position < size;) {
        const ssize_t got = pread(descriptor, text, JIT_READ_SIZE, position);
        if (got <= 0)
            return got < 0 ? -errno : 0;
        char *line = text;
        for (char *end; (end = memchr(line, '\n', (size_t)(text + got - line))); line = end + 1) {
            *end = '\0';
            if (is_whole)
                match_line(search, line);
            is_whole = true;
        }
        is_whole = line != text;
        position += is_whole ? line - text : got;
    }
    return 0;
}

int symbol_search_jit_maps(const struct jit_maps *maps, const uint64_t *offsets, size_t count,
                           struct buffer *reply)
{
    CLEANUP(free_pointer) struct match *matches = calloc(count + 1, sizeof *matches);
    if (!matches)
        return -ENOMEM;
    int result = 0;
    for (size_t i = 0; result == 0 && i < COUNT_OF(maps->descriptors); i++)
        if (maps->descriptors[i] >= 0)
            result = match_lines(&(struct search){offsets, count, matches, NULL, maps},
                                 maps->descriptors[i]);
    uint64_t covered = 0;
    for (const struct match *match = matches; match < matches + count; match++) {
        if (match->function.name && match->clear_from >= covered) {
            reply_put_symbol(reply, &(struct found_symbol){match->clear_from,
                                                           match->clear_until - match->clear_from,
                                                           match->function.name, "", false});
            covered = match->clear_until;
        }
        free((char *)match->function.name);
    }
    return result;
}
