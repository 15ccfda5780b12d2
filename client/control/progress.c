#include "client/control/progress.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define BAR_WIDTH 30
#define DRAW_INTERVAL (100 * MILLISECOND)
#define ERASE_REST_OF_LINE "\033[K"

void progress_draw(struct progress *progress)
{
    const uint64_t now = clock_now();
    if (now < progress->next_draw || progress->total == 0 || progress->done > progress->total)
        return;
    progress->next_draw = now + DRAW_INTERVAL;
    if (!isatty(STDERR_FILENO))
        return;

    const double share = (double)progress->done / (double)progress->total;
    char bar[BAR_WIDTH + 1] = {0};
    memset(bar, '#', (size_t)(share * BAR_WIDTH));
    fprintf(stderr, "\r[%-*s] %3d%%  %s of %s" ERASE_REST_OF_LINE, BAR_WIDTH, bar,
            (int)(share * 100), quantity_size(progress->done).text,
            quantity_size(progress->total).text);
    progress->is_shown = true;
}

void progress_erase(struct progress *progress)
{
    if (progress->is_shown)
        fputs("\r" ERASE_REST_OF_LINE, stderr);
    progress->is_shown = false;
}
