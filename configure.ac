AC_PREREQ([2.69])
AC_INIT([shardloss], [0.2.1])
AC_CONFIG_AUX_DIR([.autotools])
AC_CONFIG_MACRO_DIRS([.autotools])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AM_PROG_AR
LT_INIT

AC_ARG_WITH([mpi],
    [AS_HELP_STRING([--without-mpi], [join ranks only through a collective of the caller's])],
    [], [with_mpi=yes])
AC_ARG_ENABLE([program], [AS_HELP_STRING([--disable-program], [build only the library])],
    [], [enable_program=yes])
AS_IF([test "$with_mpi" = no && test "$enable_program" != no],
    [AC_MSG_ERROR([the program needs MPI: add --disable-program])])
AM_CONDITIONAL([WITH_MPI], [test "$with_mpi" != no])
AM_CONDITIONAL([WITH_PROGRAM], [test "$enable_program" != no])

# SL_MISSING(WHAT, DEBIAN_PACKAGE) notes a need, so that one message can name them all.
missing= packages=
m4_define([SL_MISSING], [missing="$missing${missing:+, }$1" packages="$packages $2"])
m4_define([SL_HEADER], [AC_CHECK_HEADER([$1], [], [SL_MISSING([$1], [$2])])])
m4_define([SL_MODULE], [PKG_CHECK_MODULES([$1], [$2], [], [SL_MISSING([$2.pc], [$3])])])
PKG_PROG_PKG_CONFIG

# The library loads OpenCL, CUDA and the libraries for matrix products at run time.
AC_SEARCH_LIBS([dlsym], [dl])
AC_ARG_VAR([OPENCL_CFLAGS], [C compiler flags that find OpenCL's headers])
AC_ARG_VAR([OPENCL_LIBS], [linker flags for OpenCL, which only the tests link])
AC_ARG_VAR([CLBLAST_CFLAGS], [C compiler flags that find CLBlast's header])
: "${OPENCL_LIBS:=-lOpenCL}"
given_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $OPENCL_CFLAGS $CLBLAST_CFLAGS -DCL_TARGET_OPENCL_VERSION=120"
SL_HEADER([dlpack/dlpack.h], [libdlpack-dev])
SL_HEADER([CL/cl.h], [opencl-c-headers])
SL_HEADER([clblast_c.h], [libclblast-dev])
SL_HEADER([oneapi/dnnl/dnnl.h], [libdnnl-dev])
CPPFLAGS=$given_cppflags

AS_IF([test "$with_mpi" != no], [SL_MODULE([MPI], [ompi-c], [libopenmpi-dev])],
    [MPI_CFLAGS=-DSHARDLOSS_WITHOUT_MPI MPI_LIBS=])
AS_IF([test "$enable_program" != no], [
    SL_MODULE([JANSSON], [jansson], [libjansson-dev])
    SL_MODULE([ZLIB], [zlib], [zlib1g-dev])
])
AS_IF([test -n "$missing"], [AC_MSG_ERROR([these are missing: $missing.
On Debian and Ubuntu: apt-get install$packages])])

# Only `make check` needs cmocka.
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([CAN_TEST], [test "$have_cmocka" = yes && test "$with_mpi" != no])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_CONFIG_FILES([Makefile src/shardloss.pc])
AC_OUTPUT
