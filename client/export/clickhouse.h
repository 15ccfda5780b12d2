/* Writes rows for the tables of conf/fleet/schema.sql, in ClickHouse's TabSeparated format. */
#pragma once

#include "client/export/export.h"

/* The job's table is samples (the default), counters or gaps. */
int export_clickhouse(const struct export_job *job, struct error *error);
