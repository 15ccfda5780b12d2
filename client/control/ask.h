/* Makes one call to every daemon on the command line, and prints their answers. */
#pragma once

#include "client/control/answer.h"
#include "client/control/round.h"

/* Shows each answer as it comes, as JSON if that was asked for. `output` is -o's value, or NULL. */
int ask(struct invocation *invocation, const struct call *call, const char *output,
        answer_printer *print, struct error *error);

/* A call with the invocation's window and recorders, whose names are kept in `storage`. */
int ask_select(const struct invocation *invocation, struct call *call, struct buffer *storage,
               struct error *error);
/* ask_select, and then ask. */
int ask_about_selection(struct invocation *invocation, struct call call, const char *output,
                        answer_printer *print, struct error *error);
