/* A plugin for Oclgrind 21.10, with two settings of its LLVM that no build option reaches. */

void LLVMParseCommandLineOptions(int count, const char *const *words, const char *overview);
__attribute__((visibility("default"))) void initializePlugins(void *context);

void initializePlugins(void *context) {
    static const char *const words[] = {
        "oclgrind",
        /* Inlining a function that returns a struct leaves an intrinsic that Oclgrind refuses. */
        "-enable-noalias-to-md-conversion=false",
        /* With no real processor's costs to go by, it splits the loads of vectors. */
        "-disable-vector-combine"};
    static int contexts; /* an option may be given only once */
    (void)context;
    if (contexts++ == 0)
        LLVMParseCommandLineOptions(sizeof words / sizeof *words, words, "");
}
