#include "client/explain/print.h"

#include <errno.h>

#include "client/cli/text.h"
#include "client/explain/site.h"
#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"

#define LINE_WIDTH 100
#define SHOWN_FRAMES 6
#define DATE_LENGTH 11 /* "2026-03-01 " */

/* Goes on from `column`, and begins further lines there too. */
static void print_wrapped(const char *text, size_t column)
{
    const size_t room = column < LINE_WIDTH - 30 ? LINE_WIDTH - column : 30;
    for (bool is_first = true; *text; is_first = false) {
        size_t length = strlen(text);
        if (length > room) {
            const char *space = memrchr(text, ' ', room + 1);
            length = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        text_print(stdout, "%*s%.*s\n", is_first ? 0 : (int)column, "", (int)length, text);
        text += length + strspn(text + length, " ");
    }
}

/* The frame that was chosen and its callers, or only a runtime's if it is one of those. */
static int print_stack(const struct findings *findings, const char *whose, struct place place,
                       size_t column)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const struct call_node *nodes = findings->tree.nodes.items;
    uint32_t node = place.stack;
    while (node != CALL_TREE_ROOT && nodes[node].function != place.function)
        node = nodes[node].caller;
    unsigned shown = 0;
    buffer_printf(&text, "%s:", whose);
    for (; node != CALL_TREE_ROOT && shown < SHOWN_FRAMES; node = nodes[node].caller) {
        const struct function *function = nodes[node].function;
        if (function->runtime != place.function->runtime ||
            !(shown ? site_is_own_code(function) : function->name != NULL))
            continue;
        buffer_printf(&text, "%s %s", shown++ ? " <" : "", function->name);
        if (strcmp(function->name, "main") == 0 && !function->runtime)
            break;
    }
    if (text.failed)
        return -ENOMEM;
    if (shown > 1) {
        printf("%*s", (int)column + 2, "");
        print_wrapped((const char *)text.data, column + 2);
    }
    return 0;
}

struct columns {
    bool has_dates;
    int host;
    int cause;
};

static int print_finding(const struct findings *findings, const struct finding *finding,
                         struct columns columns, bool utc)
{
    struct time_text time = text_time(finding->wall_from, 1, utc);
    char *zone = strrchr(time.text, ' ');
    if (zone)
        *zone = '\0';
    size_t column =
        (size_t)printf("%s  %8s  %-*s  ", time.text + (columns.has_dates ? 0 : DATE_LENGTH),
                       finding->duration ? quantity_duration(finding->duration).text : "",
                       columns.cause, cause_name(finding->cause));
    if (columns.host > 0) {
        text_print(stdout, "%-*s  ", columns.host, finding->origin->host_name);
        column += (size_t)columns.host + 2;
    }
    print_wrapped(finding->summary, column);
    const bool has_other = finding->culprit.tid != finding->victim.tid;
    const int result = print_stack(findings, "victim", finding->place, column);
    return result < 0 || !has_other
               ? result
               : print_stack(findings, "culprit", finding->culprit_place, column);
}

static int print_account(const struct account *account)
{
    printf("\nThe wall time of %s thread%s, %s in all:\n", quantity_count(account->threads).text,
           account->threads == 1 ? "" : "s", quantity_duration(account->wall).text);
    struct table table = {.alignment = "lrrl", .indent = "  "};
    table_headings(&table, "CAUSE|TIME|SHARE|MOSTLY IN");
    bool is_shown[CAUSE_COUNT] = {0};
    for (size_t row = 0; row < CAUSE_COUNT; row++) {
        enum cause most = CAUSE_COUNT;
        for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
            if (!is_shown[cause] &&
                account->durations[cause] > (most == CAUSE_COUNT ? 0 : account->durations[most]))
                most = cause;
        if (most == CAUSE_COUNT)
            break;
        is_shown[most] = true;
        const struct function *function = account->places[most].function;
        table_cell(&table, "%s", cause_name(most));
        table_cell(&table, "%s", quantity_duration(account->durations[most]).text);
        table_cell(&table, "%.1f%%",
                   100.0 * (double)account->durations[most] / (double)account->wall);
        table_cell(&table, "%s",
                   function && function_title(function) ? function_title(function) : "");
    }
    return table_finish(&table, stdout);
}

int findings_print(const struct findings *findings, size_t top, bool names_hosts, bool utc)
{
    const struct time_text from = text_time(findings->wall_from, 1, utc);
    const struct time_text until = text_time(findings->wall_until, 1, utc);
    const size_t count = findings->ranked.count, shown = MIN(top, count);
    if (count == 0)
        printf("From %s to %s: nothing unusual.\n", from.text, until.text);
    else
        printf("From %s to %s, the most serious first:\n", from.text, until.text);

    struct columns columns = {.has_dates = strncmp(from.text, until.text, DATE_LENGTH) != 0};
    for (size_t i = 0; i < shown; i++) {
        const struct finding *finding = &findings->ranked.items[i];
        columns.has_dates |=
            strncmp(from.text, text_time(finding->wall_from, 1, utc).text, DATE_LENGTH) != 0;
        columns.cause = MAX(columns.cause, (int)strlen(cause_name(finding->cause)));
        if (names_hosts)
            columns.host = MAX(columns.host, (int)strnlen(finding->origin->host_name, LINE_WIDTH));
    }
    int result = 0;
    for (size_t i = 0; result == 0 && i < shown; i++) {
        putchar('\n');
        result = print_finding(findings, &findings->ranked.items[i], columns, utc);
    }
    if (shown < count)
        printf("\n%s more: --top shows them.\n", quantity_count(count - shown).text);
    if (result == 0 && findings->has_account && findings->account.wall > 0)
        result = print_account(&findings->account);
    return result;
}

void findings_print_unknowns(const struct findings *findings)
{
    static const char heading[] = "Not known: ";
    ARRAY_FOR_EACH(text, &findings->unknowns) {
        printf("%-*s", (int)strlen(heading), text == findings->unknowns.items ? heading : "");
        print_wrapped(*text, strlen(heading));
    }
}
