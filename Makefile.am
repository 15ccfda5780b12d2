# One non-recursive build. Each folder's module.am adds its sources and unit tests to these.

AM_CPPFLAGS = -include autoconf.h -I$(top_srcdir) -I$(top_builddir) \
	-DSYSCONFDIR='"$(sysconfdir)"' -DPKGDATADIR='"$(pkgdatadir)"' \
	$(COMMON_CFLAGS:-I%=-isystem %) $(CLIENT_CFLAGS) $(DAEMON_CFLAGS) $(LIBPERF_CFLAGS) \
	$(LIBBPF_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed
ARFLAGS = cr
AM_DISTCHECK_CONFIGURE_FLAGS = --with-libperf=$(with_libperf)

noinst_LIBRARIES = libcommon.a libclient.a
libcommon_a_SOURCES =
libclient_a_SOURCES =
nodist_libclient_a_SOURCES =
libdaemon_a_SOURCES =
nodist_libdaemon_a_SOURCES =
unit_tests_SOURCES = tests/unit/main.c tests/unit/unit.h
check_PROGRAMS =
EXTRA_PROGRAMS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = .clang-format .clang-tidy .flake8 NEWS.md autogen.sh pytest.ini quickstart.sh \
	build-aux docs tests

common_libs = libcommon.a $(COMMON_LIBS) -lm
client_libs = libclient.a $(common_libs) $(CLIENT_LIBS)
daemon_libs = libdaemon.a $(common_libs) $(LIBPERF_LIBS) $(LIBBPF_LIBS) $(DAEMON_LIBS)

bin_PROGRAMS = perftape
perftape_SOURCES = client/main.c
perftape_LDADD = $(client_libs)
perftape_DEPENDENCIES = libclient.a libcommon.a

if DAEMON
noinst_LIBRARIES += libdaemon.a
sbin_PROGRAMS = perftaped
perftaped_SOURCES = daemon/service/main.c
perftaped_LDADD = $(daemon_libs)
perftaped_DEPENDENCIES = libdaemon.a libcommon.a
endif

if UNIT_TESTS
check_PROGRAMS += unit-tests
TESTS = unit-tests
unit_tests_LDADD = libdaemon.a $(client_libs) $(daemon_libs) $(CHECK_LIBS)
unit_tests_DEPENDENCIES = libdaemon.a libclient.a libcommon.a
endif

include lib/base/module.am
include lib/format/module.am
include lib/unwind/module.am
include lib/runtime/module.am
include lib/sched/module.am
include lib/trim/module.am
include lib/protocol/module.am
include lib/formula/module.am
include lib/elf/module.am
include lib/symbols/module.am
include lib/segment/module.am
include lib/process/module.am
include lib/perf/module.am
include client/read/module.am
include client/threads/module.am
include client/report/module.am
include client/flame/module.am
include client/control/module.am
include client/import/module.am
include client/trace/module.am
include client/export/module.am
include client/sched/module.am
include client/explain/module.am
include client/stat/module.am
include client/calls/module.am
include client/fleet/module.am
include client/completion/module.am
include daemon/config/module.am
include daemon/kernel/module.am
include daemon/bpf/module.am
include daemon/drain/module.am
include daemon/events/module.am
include daemon/process/module.am
include daemon/python/module.am
include daemon/symbols/module.am
include daemon/store/module.am
include daemon/recorder/module.am
include daemon/trigger/module.am
include daemon/control/module.am
include daemon/service/module.am
include daemon/context/module.am
include daemon/counters/module.am
include daemon/calls/module.am
include daemon/waits/module.am
include daemon/process_events/module.am
include conf/module.am
include units/module.am
include docs/module.am

# A folder in EXTRA_DIST also brings what the build made in the folder of that name.
dist-hook:
	find $(distdir) \( -name __pycache__ -o -name .deps -o -name .dirstamp -o -name '*.o' \) \
		-prune -exec rm -rf {} +

# For build-aux/fuzz.sh.
fuzz/%/fuzzer: tests/fuzz/fuzz_%.c $(noinst_LIBRARIES)
	@$(MKDIR_P) $(@D)
	$(AM_V_CCLD)$(COMPILE) -Wno-missing-prototypes -fsanitize=fuzzer -o $@ $< \
		libdaemon.a $(client_libs) $(daemon_libs)

# For build-aux/lint.sh.
print-compiler-flags:
	$(info -std=gnu11 -I$(abs_top_srcdir) -I$(abs_top_builddir) $(AM_CPPFLAGS))
