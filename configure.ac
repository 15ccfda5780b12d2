AC_PREREQ([2.69])
AC_INIT([perftape], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux/autoconf])
AC_CONFIG_SRCDIR([lib/format/block.h])
AC_CONFIG_HEADERS([autoconf.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar no-dist-gzip dist-xz -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_CANONICAL_HOST
AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_SED
PKG_PROG_PKG_CONFIG

AC_ARG_ENABLE([daemon],
    [AS_HELP_STRING([--disable-daemon], [build only the reader, which needs no libperf])],
    [], [enable_daemon=yes])
AC_ARG_ENABLE([strict],
    [AS_HELP_STRING([--enable-strict], [make warnings errors, as CI does])])
AC_ARG_WITH([libperf],
    [AS_HELP_STRING([--with-libperf=DIR], [link DIR/lib/libperf.a (build-aux/build-libperf.sh)])])
AC_ARG_WITH([libipt],
    [AS_HELP_STRING([--without-libipt], [leave out the Intel PT decoder])],
    [], [with_libipt=check])
AC_ARG_WITH([bpf],
    [AS_HELP_STRING([--without-bpf], [leave out the BPF programs, which need libbpf and clang])],
    [], [with_bpf=yes])
AC_ARG_WITH([systemdsystemunitdir],
    [AS_HELP_STRING([--with-systemdsystemunitdir=DIR], [where units are installed])],
    [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])

PKG_CHECK_MODULES([COMMON], [liblz4 libxxhash jansson libelf libdw liblzma])
PKG_CHECK_MODULES([CLIENT], [libevent_core zlib libzstd libprotobuf-c])
AC_CHECK_PROG([PROTOC_C], [protoc-c], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is missing: install protobuf-c-compiler])])
AC_CHECK_LIB([iberty], [cplus_demangle], [CLIENT_LIBS="$CLIENT_LIBS -liberty"],
    [AC_MSG_ERROR([libiberty is missing: install libiberty-dev])])

AS_IF([test "$with_libipt" != no],
    [AC_CHECK_LIB([ipt], [pt_insn_alloc_decoder],
        [CLIENT_LIBS="$CLIENT_LIBS -lipt"
         with_libipt=yes
         AC_DEFINE([HAVE_LIBIPT], [1], [Whether Intel PT can be decoded])],
        [AS_IF([test "$with_libipt" = yes], [AC_MSG_ERROR([libipt is missing])])])])
AM_CONDITIONAL([LIBIPT], [test "$with_libipt" = yes])

AS_IF([test "$enable_daemon" = yes], [
    PKG_CHECK_MODULES([DAEMON], [libevent_core libevent_pthreads libsystemd inih libseccomp])
    AS_IF([test -n "$with_libperf"],
        [AS_IF([test -f "$with_libperf/lib/libperf.a"], [],
            [AC_MSG_ERROR([$with_libperf/lib/libperf.a does not exist])])
         LIBPERF_CFLAGS="-isystem $with_libperf/include"
         LIBPERF_LIBS="$with_libperf/lib/libperf.a"],
        [PKG_CHECK_MODULES([LIBPERF], [libperf], [],
            [AC_MSG_ERROR([no libperf: use --with-libperf=\$(build-aux/build-libperf.sh)])])])
])
AC_SUBST([with_libperf])
AM_CONDITIONAL([DAEMON], [test "$enable_daemon" = yes])

dnl The BPF programs know the registers of these two machines only.
AS_CASE([$host_cpu], [x86_64], [BPF_ARCH=x86], [aarch64], [BPF_ARCH=arm64], [with_bpf=no])
AS_IF([test "$enable_daemon" != yes], [with_bpf=no])
AS_IF([test "$with_bpf" != no], [
    PKG_CHECK_MODULES([LIBBPF], [libbpf >= 1.0], [],
        [AC_MSG_ERROR([libbpf is missing: install libbpf-dev, or use --without-bpf])])
    AC_CHECK_PROG([BPF_CLANG], [clang], [clang])
    AC_PATH_PROG([BPFTOOL], [bpftool], [], [$PATH:/usr/sbin:/sbin])
    AS_IF([test -z "$BPF_CLANG" || test -z "$BPFTOOL"],
        [AC_MSG_ERROR([BPF programs need clang and bpftool: install them, or use --without-bpf])])
    dnl For its BPF target, clang does not look where the host's compiler finds the kernel's headers.
    sysroot=$($CC -print-sysroot 2>/dev/null)
    BPF_INCLUDES="-idirafter $sysroot/usr/include/$host_cpu-linux-gnu -idirafter $sysroot/usr/include"
    BPF_INCLUDES="-nostdlibinc -ffreestanding $BPF_INCLUDES $LIBBPF_CFLAGS"
])
AC_SUBST([BPF_ARCH])
AC_SUBST([BPF_INCLUDES])
AM_CONDITIONAL([BPF], [test "$with_bpf" != no])

PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check=no])
AM_CONDITIONAL([UNIT_TESTS], [test "$have_check" = yes && test "$enable_daemon" = yes])

WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2"
WARNING_CFLAGS="$WARNING_CFLAGS -Wwrite-strings -Wvla -Wundef -Wconversion -Wno-sign-conversion"
AS_IF([test "$enable_strict" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
