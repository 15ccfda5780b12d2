/* perftape flame: one page with a timeline and a flame graph, which needs nothing else. */
#include "client/cli/output.h"
#include "client/cli/text.h"
#include "client/flame/page_data.h"
#include "lib/base/cleanup.h"

#define MAX_HOSTS_APART 8 /* more are merged, unless --sort says otherwise */
#define DATA_MARK "@DATA@"

/* page.html, with its style and scripts in place. */
static const unsigned char page[] = {
#include "client/flame/page.inc"
    0};

struct flame_options {
    struct profile_options profile;
    struct word_list sort;
    const char *output;
};

static int choose_roots(struct profile *profile, const struct word_list *sort, struct error *error)
{
    size_t count, hosts = 0;
    struct origin *const *origins = reader_origins(profile->reader, &count);
    for (size_t i = 0; i < count; i++)
        hosts = MAX(hosts, origins[i]->host + 1);
    struct layout *layout = &profile->layout;
    const bool off_cpu = profile->options.off_cpu;
    int result = 0;
    if (sort->count == 0)
        result = layout_parse(layout, hosts > 1 && hosts <= MAX_HOSTS_APART ? "host,comm" : "comm",
                              profile->reader, off_cpu, error);
    ARRAY_FOR_EACH(keys, sort)
        if (result == 0)
            result = layout_parse(layout, *keys, profile->reader, off_cpu, error);
    if (result == 0 && off_cpu)
        result = layout_parse(layout, "state,waker", profile->reader, true, error);
    if (result == 0 && (layout_has(layout, COLUMN_DSO) || layout_has(layout, COLUMN_SYMBOL) ||
                        layout_has(layout, COLUMN_STACK)))
        result = error_set(error, ERROR_USAGE, "the graph itself shows dso, symbol and stack");
    return result < 0 ? error_prefix(error, result, "--sort") : 0;
}

static int write_page(const struct grid *grid, const struct invocation *invocation, FILE *out,
                      struct error *error)
{
    if (invocation->json)
        return page_data_write(grid, invocation->utc, out, error);
    const char *text = (const char *)page, *mark = strstr(text, DATA_MARK);
    fwrite(text, 1, (size_t)(mark - text), out);
    const int result = page_data_write(grid, invocation->utc, out, error);
    fputs(mark + strlen(DATA_MARK), out);
    return result;
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct flame_options *options = invocation->options;
    if (!options->output && isatty(STDOUT_FILENO))
        return error_set(error, ERROR_USAGE, "flame writes a page: give it -o FILE.html");
    CLEANUP(output_release) struct output output = {0};
    CLEANUP(grid_release) struct grid grid = {0};
    CLEANUP(profile_release)
    struct profile profile = {.options = options->profile,
                              .needs_stacks = true,
                              .observe = grid_observe,
                              .context = &grid};
    grid.profile = &profile;
    int result;
    if ((result = profile_open(&profile, invocation, error)) < 0 ||
        (result = choose_roots(&profile, &options->sort, error)) < 0 ||
        (result = output_open(&output, options->output ? options->output : "-", OUTPUT_PRIVATE,
                              error)) < 0 ||
        (result = reader_find_spans(profile.reader, error)) < 0)
        return result;
    grid_lay_out(&grid, invocation->max_memory);
    if ((result = profile_read(&profile, error)) < 0)
        return result;
    if (grid_finish(&grid) < 0)
        return error_no_memory(error);
    reader_print_gaps(profile.reader, stderr);
    if (grid.cells.count == 0)
        text_warn("no sample is selected, so the graph is empty");
    result = write_page(&grid, invocation, output.file, error);
    return result < 0 ? result : output_commit(&output, error);
}

static const struct command_option options[] = {
    {"output", 'o', OPTION_TEXT, offsetof(struct flame_options, output), "FILE",
     "write the page here"},
    {"sort", 0, OPTION_LIST, offsetof(struct flame_options, sort), "KEYS",
     "what parts the stacks at the root (comm)"},
    PROFILE_OPTIONS(struct flame_options),
    {0},
};

const struct command command_flame = {
    .name = "flame",
    .summary = "draw a flame graph with a timeline, as one page",
    .usage = "-o FILE.html [FILE|DIRECTORY]...",
    .description = "The page works offline. Drag over its timeline to draw only that range.\n"
                   "With --json it writes only the page's data.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct flame_options),
    .run = run,
};
