/* llama.cpp's logger thread is not drained at exit, so on a busy machine a good run loses its last lines.
 * Preloaded, this gives the thread a moment. The tests of lost output drop those lines on purpose. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((destructor)) static void linger(void) {
    const char *milliseconds = getenv("LINGER_MS");
    if (!strncmp(program_invocation_short_name, "llama-", 6)) usleep(1000 * (milliseconds ? atoi(milliseconds) : 200));
}
