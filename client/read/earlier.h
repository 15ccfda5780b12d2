/* Reads what came before a moment, as far back as it takes to know what each thread was doing. */
#pragma once

#include "client/read/read_pass.h"

/* As reader_read_earlier. Returns as the consumer's callbacks do. */
int earlier_read(struct read_pass pass, const struct origin *origin, uint64_t time);
