/* The numbers of perf.data that the kernel's own header lacks. Import and export share them. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

#define PERF_FILE_MAGIC UINT64_C(0x32454c4946524550) /* "PERFILE2", read in the file's order */
#define TRACING_MAGIC "\027\010\104tracing"

enum {
    PERF_PIPE_HEADER_SIZE = 16,
    PERF_FILE_HEADER_SIZE = 104,
    PERF_SECTION_SIZE = 16,
    PERF_RECORD_HEADER_SIZE = 8,
    PERF_FEATURE_BITS = 256,
    PERF_BUILD_ID_SIZE = 20,

    READ_FORMAT_LOST = 1 << 4,
    MISC_MMAP_BUILD_ID = 1 << 14,
    MISC_BUILD_ID_SIZE = 1 << 15,
    MISC_LOST_BY_FILTER = 1 << 15,
};

/* Records that perf writes itself. */
enum tool_record {
    RECORD_ATTR = 64,
    RECORD_EVENT_TYPE,
    RECORD_TRACING_DATA,
    RECORD_BUILD_ID,
    RECORD_FINISHED_ROUND,
    RECORD_ID_INDEX,
    RECORD_AUXTRACE_INFO,
    RECORD_AUXTRACE,
    RECORD_AUXTRACE_ERROR,
    RECORD_THREAD_MAP,
    RECORD_CPU_MAP,
    RECORD_STAT_CONFIG,
    RECORD_STAT,
    RECORD_STAT_ROUND,
    RECORD_EVENT_UPDATE,
    RECORD_TIME_CONV,
    RECORD_FEATURE,
    RECORD_COMPRESSED,
    RECORD_FINISHED_INIT,
    RECORD_COMPRESSED2,
    RECORD_SIMPLEPERF = 32768, /* those above have 32 bits of size */
};

enum perf_feature {
    FEATURE_TRACING_DATA = 1,
    FEATURE_BUILD_ID = 2,
    FEATURE_HOSTNAME = 3,
    FEATURE_OSRELEASE = 4,
    FEATURE_VERSION = 5,
    FEATURE_ARCH = 6,
    FEATURE_NRCPUS = 7,
    FEATURE_CPUID = 9,
    FEATURE_CMDLINE = 11,
    FEATURE_EVENT_DESC = 12,
    FEATURE_CLOCK_DATA = 29,
    FEATURE_SIMPLEPERF_FILES = 128,
    FEATURE_SIMPLEPERF_FILES2 = 132,
};

/* Places in perf_event_attr's bit field. */
enum attr_flag {
    ATTR_INHERIT = 1,
    ATTR_EXCLUDE_USER = 4,
    ATTR_EXCLUDE_KERNEL = 5,
    ATTR_MMAP = 8,
    ATTR_COMM = 9,
    ATTR_FREQ = 10,
    ATTR_TASK = 13,
    ATTR_PRECISE_LOW = 15,
    ATTR_PRECISE_HIGH = 16,
    ATTR_SAMPLE_ID_ALL = 18,
    ATTR_MMAP2 = 23,
    ATTR_COMM_EXEC = 24,
    ATTR_USE_CLOCKID = 25,
    ATTR_WRITE_BACKWARD = 27,
};
