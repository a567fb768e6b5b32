/* Preloaded into a program, this makes the disk under var/cache stop answering for as long as the file `stalled` is in the
 * working folder. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int is_in_cache(int file) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/var/cache/");
}

static void stall(int file) {
    int earlier_error = errno;
    while (access("stalled", F_OK) == 0 && is_in_cache(file)) usleep(10000);
    errno = earlier_error;
}

ssize_t read(int file, void *buffer, size_t size) {
    stall(file);
    return REAL(read)(file, buffer, size);
}

ssize_t write(int file, const void *buffer, size_t size) {
    stall(file);
    return REAL(write)(file, buffer, size);
}

ssize_t pread64(int file, void *buffer, size_t size, off64_t offset) {
    stall(file);
    return REAL(pread64)(file, buffer, size, offset);
}

ssize_t pwrite64(int file, const void *buffer, size_t size, off64_t offset) {
    stall(file);
    return REAL(pwrite64)(file, buffer, size, offset);
}
