/* Preloaded into `doctor`, this plants the faults that a test cannot give the real machine. Files in the working folder
 * steer it. It answers every name by itself, so no query leaves the machine. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static void delay_if(const char *fault) {
    if (access(fault, F_OK) == 0) usleep(25000);
}

ssize_t pread64(int file, void *buffer, size_t size, off64_t offset) {
    delay_if("slow-disk");
    return REAL(pread64)(file, buffer, size, offset);
}

/* What is never synced stays in memory, so the disk is quick whatever else uses it. */
int fdatasync(int file) {
    return 0;
}

int connect(int socket, const struct sockaddr *address, socklen_t size) {
    delay_if("slow-network");
    return REAL(connect)(socket, address, size);
}

/* proc/NAME stands in for /proc/NAME. Once it has been opened, proc/NAME.next takes its place. */
int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (strncmp(path, "/proc/", 6) != 0 || access(path + 1, F_OK) != 0) return REAL(open64)(path, flags, mode);
    char next[4096];
    snprintf(next, sizeof next, "%s.next", path + 1);
    int file = REAL(open64)(path + 1, flags, mode);
    rename(next, path + 1);
    return file;
}

/* `interfaces` lists the machine's addresses. Nothing is freed, since the command ends soon. */
int getifaddrs(struct ifaddrs **found) {
    FILE *listed = fopen("interfaces", "r");
    struct addrinfo numeric = {.ai_flags = AI_NUMERICHOST}, *parsed;
    char text[100];
    *found = NULL;
    while (listed && fscanf(listed, "%99s", text) == 1 && REAL(getaddrinfo)(text, NULL, &numeric, &parsed) == 0) {
        *found = calloc(1, sizeof **found);
        **found = (struct ifaddrs){.ifa_name = "planted", .ifa_addr = parsed->ai_addr};
        found = &(*found)->ifa_next;
    }
    return 0;
}

void freeifaddrs(struct ifaddrs *list) {}

/* dns/NAME lists a name's addresses. Each name that is asked for is noted in `asked`. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    char text[300];
    FILE *asked = fopen("asked", "a");
    fprintf(asked, "%s\n", name);
    fclose(asked);
    snprintf(text, sizeof text, "dns/%s", name);
    FILE *records = fopen(text, "r");
    if (!records) return access("dns", F_OK) == 0 ? EAI_NONAME : EAI_AGAIN;
    struct addrinfo numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = hints->ai_socktype};
    while (fscanf(records, "%99s", text) == 1 && REAL(getaddrinfo)(text, service, &numeric, found) == 0) {
        found = &(*found)->ai_next;
    }
    fclose(records);
    return 0;
}
