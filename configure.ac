AC_PREREQ([2.69])
AC_INIT([shardloss], [0.1.0])
AC_CONFIG_AUX_DIR([.autotools])
AC_CONFIG_MACRO_DIRS([.autotools])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AM_PROG_AR
LT_INIT

PKG_CHECK_MODULES([MPI], [ompi-c])
PKG_CHECK_MODULES([OPENCL], [OpenCL])
PKG_CHECK_MODULES([CLBLAST], [clblast])
AC_CHECK_HEADER([oneapi/dnnl/dnnl.h], [], [AC_MSG_ERROR([oneapi/dnnl/dnnl.h is missing: install libdnnl-dev])])
AC_CHECK_LIB([dnnl], [dnnl_sgemm], [AC_SUBST([DNNL_LIBS], [-ldnnl])], [AC_MSG_ERROR([libdnnl is missing: install libdnnl-dev])])
AC_SEARCH_LIBS([dlsym], [dl])
PKG_CHECK_MODULES([JANSSON], [jansson])
AC_CHECK_HEADER([dlpack/dlpack.h], [], [AC_MSG_ERROR([dlpack/dlpack.h is missing: install libdlpack-dev])])

# Only `make check` needs cmocka.
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_CONFIG_FILES([Makefile src/shardloss.pc])
AC_OUTPUT
