/* Turns the kernel's hits into samples, and into what they say of processes. Any thread may call.
 */
#pragma once

#include "daemon/bpf/process_hit.h"
#include "daemon/drain/producer.h"

/* Gives the event its name and fields. */
int hit_describe(enum hit_kind kind, bool has_arguments, struct event_description *event,
                 struct error *error);

/* As a sample_translator does. The sample's payload is the hit. */
bool hit_translate(enum hit_kind kind, bool has_arguments, struct stored_sample *sample,
                   uint8_t *scratch);

/* As a process_teller does. */
void hit_tell(enum hit_kind kind, bool has_arguments, const struct stored_sample *sample,
              process_record_sink *sink, void *context);
