/* Names whatever an import could not carry over. */
#pragma once

#include "client/import/converter.h"
#include "client/import/import.h"

int omissions_list(const struct conversion *conversion, struct import_report *report);
