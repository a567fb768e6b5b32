/* Preloaded into Forecourt, this makes one event loop hang. A thread looks for the files `block-ID` and `disk-ID` in the
 * working folder, with its own ID, each time it is about to wait for events. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

static int is_planted(const char *fault, pid_t thread) {
    char name[64];
    snprintf(name, sizeof name, "%s-%d", fault, thread);
    return access(name, F_OK) == 0;
}

int epoll_wait(int poller, struct epoll_event *events, int count, int timeout) {
    pid_t thread = gettid();
    while (is_planted("block", thread)) usleep(1000000);
    /* Until its child ends, the parent of a vfork is in the same uninterruptible sleep as a thread that waits for a disk. */
    if (is_planted("disk", thread) && vfork() == 0) {
        while (is_planted("disk", thread)) usleep(50000);
        _exit(0);
    }
    return ((__typeof__(&epoll_wait))dlsym(RTLD_NEXT, "epoll_wait"))(poller, events, count, timeout);
}
