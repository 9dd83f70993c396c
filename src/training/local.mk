pkginclude_HEADERS += include/shardloss/training.h
