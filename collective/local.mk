libshardloss_la_SOURCES += \
    collective/agreement.c collective/agreement.h \
    collective/group.c collective/group.h \
    collective/mpi_calls.h \
    collective/packet.c collective/packet.h \
    collective/records.c collective/records.h

if WITH_MPI
libshardloss_la_SOURCES += collective/mpi_calls.c
endif
