/* perftape flame: one page with findings, a timeline and a flame graph, which needs nothing else.
 */
#include "client/cli/output.h"
#include "client/cli/text.h"
#include "client/flame/page_data.h"
#include "lib/base/cleanup.h"

#define DATA_MARK "@DATA@"

/* page.html, with its style and scripts in place. */
static const unsigned char page[] = {
#include "client/flame/page.inc"
    0};

struct flame_options {
    struct page_options page;
    const char *output;
};

static int write_page(const struct page_content *content, const struct invocation *invocation,
                      FILE *out, struct error *error)
{
    if (invocation->json)
        return page_data_write(content, invocation, out, error);
    const char *text = (const char *)page, *mark = strstr(text, DATA_MARK);
    fwrite(text, 1, (size_t)(mark - text), out);
    const int result = page_data_write(content, invocation, out, error);
    fputs(mark + strlen(DATA_MARK), out);
    return result;
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct flame_options *options = invocation->options;
    if (!options->output && isatty(STDOUT_FILENO))
        return error_set(error, ERROR_USAGE, "flame writes a page: give it -o FILE.html");
    CLEANUP(output_release) struct output output = {0};
    CLEANUP(page_content_release) struct page_content content = {0};
    int result;
    if ((result = page_content_open(&content, &options->page, invocation, error)) < 0 ||
        (result = output_open(&output, options->output ? options->output : "-", OUTPUT_PRIVATE,
                              error)) < 0 ||
        (result = page_content_read(&content, invocation, error)) < 0)
        return result;
    reader_print_gaps(content.profile.reader, stderr);
    if (page_content_is_empty(&content))
        text_warn("no sample is selected, so the graph is empty");
    result = write_page(&content, invocation, output.file, error);
    return result < 0 ? result : output_commit(&output, error);
}

static const struct command_option options[] = {
    {"output", 'o', OPTION_TEXT, offsetof(struct flame_options, output), "FILE",
     "write the page here"},
    {"sort", 0, OPTION_LIST, offsetof(struct flame_options, page.sort), "KEYS",
     "what parts the stacks at the root (comm)"},
    PROFILE_OPTIONS(offsetof(struct flame_options, page.profile)),
    BASE_OPTIONS(offsetof(struct flame_options, page.base)),
    {0},
};

const struct command command_flame = {
    .name = "flame",
    .summary = "draw a flame graph with a timeline, as one page",
    .usage = "-o FILE.html [FILE|DIRECTORY]...",
    .description = "The page works offline. It has the findings of explain, and CPU, off-CPU and\n"
                   "wall time. Drag over its timeline to draw only that range.\n"
                   "With --json it writes only the page's data.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct flame_options),
    .run = run,
};
