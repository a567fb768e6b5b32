/* Preloaded into a program, this moves its wall clock and leaves its monotonic one alone. The link `clock-offset` in
 * the working folder names the number of seconds. */

#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static long offset(void) {
    char text[32] = {0};
    int earlier_error = errno;
    long seconds = readlink("clock-offset", text, sizeof text - 1) > 0 ? atol(text) : 0;
    errno = earlier_error;
    return seconds;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) time->tv_sec += offset();
    return outcome;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    int outcome = syscall(SYS_gettimeofday, time, zone);
    time->tv_sec += offset();
    return outcome;
}
