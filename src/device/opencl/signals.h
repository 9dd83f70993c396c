/* Drivers replace the program's signal handlers: Intel's as it makes a context, and LLVM in any of
 * them as it starts and builds. Such calls stand between these two, which put the handlers back. */
#ifndef SL_SIGNALS_H
#define SL_SIGNALS_H

/* They also hold a lock, since handlers belong to the process. They do not nest. */
void sl_keep_handlers(void);
void sl_restore_handlers(void);

#endif
