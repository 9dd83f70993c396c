libshardloss_la_SOURCES += \
    collective/agreement.c collective/agreement.h \
    collective/group.c collective/group.h \
    collective/packet.c collective/packet.h \
    collective/records.h
