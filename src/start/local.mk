libshardloss_la_SOURCES += src/start/create.c
